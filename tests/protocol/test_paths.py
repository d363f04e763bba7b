import os

from skillcell_protocol.rules.paths import links_along


def test_each_link_on_the_way_is_found_and_a_loop_ends(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "second").symlink_to("real")
    (tmp_path / "first").symlink_to(tmp_path / "second")
    (tmp_path / "loop").symlink_to("loop")
    found = links_along(f"{tmp_path}/first/file", os.readlink)
    assert found == [(f"{tmp_path}/first", f"{tmp_path}/second"), (f"{tmp_path}/second", "real")]
    assert len(links_along(f"{tmp_path}/loop", os.readlink)) == 40
