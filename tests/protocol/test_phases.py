import pytest

from skillcell_protocol.phases import (
    FAILED,
    FATAL,
    OK,
    PHASES,
    Exchange,
    LocalProtocolError,
    RemoteProtocolError,
)


def after(role, *exchanges):
    exchange = Exchange(role)
    for name, status in exchanges:
        exchange.ask(name)
        exchange.answer(exchange.sequence, status)
    return exchange


def test_no_request_leads_back_to_a_phase_that_takes_a_package():
    later = {request.then for requests in PHASES.values() for request in requests.values()}
    assert later <= PHASES.keys()
    assert later.isdisjoint({"parser", "runner", "jail"})
    assert not any({"describe", "bind", "start", "unpack"} & PHASES[phase].keys() for phase in later)


def test_a_request_waits_for_its_phase_and_its_turn():
    exchange = Exchange("runner")
    with pytest.raises(LocalProtocolError):
        exchange.ask("call")
    exchange.ask("bind")
    with pytest.raises(LocalProtocolError):
        exchange.ask("bind")


def test_a_cell_outlives_a_failed_call_and_no_other_failure():
    assert after("runner", ("bind", OK), ("call", FAILED)).phase == "bound"
    assert after("runner", ("bind", OK), ("call", FATAL)).phase == "done"
    assert after("runner", ("bind", FAILED)).phase == "done"


@pytest.mark.parametrize(("asked", "sequence", "status"), [(False, 1, OK), (True, 1, OK), (True, 2, 3)])
def test_a_reply_to_no_request_is_final(asked, sequence, status):
    exchange = after("runner", ("bind", OK))
    if asked:
        exchange.ask("call")
    with pytest.raises(RemoteProtocolError):
        exchange.answer(sequence, status)
    with pytest.raises(LocalProtocolError):
        exchange.ask("call")
