"""A host that loads at import, under each kind of worker. A program of test_workers.py."""

import json
import os
import signal
import sys

if sys.argv[1:] == ["gevent"]:
    from gevent import monkey

    monkey.patch_all()

from skillcell import AsyncLoader, Loader

SCRIPT = {"name": "guide", "script": "run.py", "args": ["0"]}
loader = Loader()
loader.load_all()


def job(_=None):
    """The count shows whose cell answered: in a worker's own, it starts from 1."""
    return [
        os.getpid(),
        loader.call("untrusted__kit__count"),
        loader.call("run_skill_script", SCRIPT)["stdout"],
    ]


def application(_, start_response):
    start_response("200 OK", [])
    return [json.dumps(job()).encode()]


def in_pool(method):
    import multiprocessing

    with multiprocessing.get_context(method).Pool(2, maxtasksperchild=2) as pool:
        assert all(child.daemon for child in multiprocessing.active_children())
        return pool.map(job, range(6), 1)


def in_gunicorn():
    import socket
    import subprocess
    from urllib.request import ProxyHandler, build_opener

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    options = f"--preload --workers 2 --max-requests 2 --no-control-socket --bind fd://{listener.fileno()}"
    command = [sys.executable, "-m", "gunicorn", *options.split(), "workers:application"]
    with subprocess.Popen(command, pass_fds=[listener.fileno()]) as master:
        try:
            return [json.load(build_opener(ProxyHandler({})).open(url, timeout=60)) for _ in range(6)]
        finally:
            master.terminate()


def in_celery():
    from celery import Celery

    os.mkdir("queue")
    os.mkdir("results")
    app = Celery(broker="filesystem://", backend=f"file://{os.path.abspath('results')}")
    folders = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.1}
    app.conf.update(broker_transport_options=folders, worker_enable_remote_control=False)
    task = app.task(job, name="job")
    if not (master := os.fork()):
        options = "--pool prefork --concurrency 2 --max-tasks-per-child 2 --without-mingle --without-gossip"
        os._exit(app.worker_main(["--quiet", "worker", *options.split()]) or 0)
    try:
        return [result.get(timeout=90, interval=0.1) for result in [task.delay() for _ in range(6)]]
    finally:
        os.kill(master, signal.SIGTERM)
        os.waitpid(master, 0)


def in_ray():
    import ray

    @ray.remote(num_cpus=0)
    class Actor:
        def job(self):
            import workers

            return workers.job()

    ray.init(
        "local",
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        object_store_memory=100 * 2**20,
        log_to_driver=False,
    )
    try:
        return ray.get([actor.job.remote() for actor in [Actor.remote(), Actor.remote()] * 3], timeout=90)
    finally:
        ray.shutdown()


def in_gevent():
    import gevent

    def spin():
        with loader._table.find("kit").session() as session:
            session.call("spin", timeout=3600)

    spinning = gevent.spawn(spin)
    jobs = [each.get() for each in [gevent.spawn(job) for _ in range(6)]]
    assert not spinning.ready()
    spinning.kill()
    return jobs


def in_uvloop():
    import asyncio

    import uvloop

    async def one(face):
        count = await face.call("untrusted__kit__count")
        return [os.getpid(), count, (await face.call("run_skill_script", SCRIPT))["stdout"]]

    async def main():
        return await asyncio.gather(*(one(AsyncLoader.sharing(loader)) for _ in range(6)))

    return uvloop.run(main())


if __name__ == "__main__":
    kind, *options = sys.argv[1:]
    seen = [job(), *globals()[f"in_{kind}"](*options), job()]
    with open("seen.json", "w") as file:
        json.dump(seen, file)
