import signal

import pytest

from tests.support.waiting import eventually


def seen_from(primary):
    [report] = primary.client.status().secondaries
    return [problem.code for problem in report.problems], report.in_sync


def shares_held(site):
    locks = "pg_locks WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    return site.sql(f"SELECT count(*) FROM {locks} AND locktype = 'advisory' AND mode = 'ShareLock'")[0][0]


def record_reports(primary):
    """Every heartbeat that the primary stores from now on, so that one which is soon overwritten shows too."""
    primary.sql("CREATE TABLE heard (report text)")
    primary.sql("CREATE RULE hear AS ON UPDATE TO sites DO ALSO INSERT INTO heard VALUES (NEW.last_status)")
    return lambda: primary.sql("""SELECT count(*) FROM heard WHERE report LIKE '%"stopped"%'""")[0][0]


def test_a_stopped_secondary_does_not_stay_green_and_only_its_last_process_says_goodbye(sites):
    primary, first = sites.pair()
    second = sites.another_process_of(first).start()
    eventually(lambda: shares_held(first) == 2)
    goodbyes = record_reports(primary)

    first.stop()
    assert goodbyes() == 0
    second.stop()
    assert (goodbyes(), seen_from(primary)) == (1, (["stopped"], False))

    primary.sql("UPDATE sites SET last_contact_at = now() - interval '1 minute'")
    [silent] = primary.client.status().secondaries[0].problems
    assert (silent.code, "It was stopped" in silent.message) == ("silent", True)
    first.start()
    eventually(lambda: seen_from(primary) == ([], True))


@pytest.mark.long
def test_processes_that_stop_at_once_say_goodbye_also_after_they_lost_their_connections(sites):
    primary, first = sites.pair()
    second = sites.another_process_of(first).start()
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    first.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
    eventually(lambda: shares_held(first) == 2)
    for site in (first, second):
        site.process.send_signal(signal.SIGTERM)
    assert [site.process.wait(30) for site in (first, second)] == [0, 0]
    assert seen_from(primary)[0][0] == "stopped"


@pytest.mark.long
def test_a_change_of_primary_or_role_is_no_goodbye(sites):
    primary, secondary = sites.pair()
    goodbyes = record_reports(primary)
    secondary.client.follow(primary.url)
    eventually(lambda: secondary.log.read_text().count("serving") == 2)
    secondary.client.promote(force=True)
    eventually(lambda: secondary.log.read_text().count("serving") == 3)
    assert goodbyes() == 0


@pytest.mark.long
def test_a_frozen_primary_does_not_hold_up_a_stop(sites):
    primary, secondary = sites.pair(silence_timeout="10m")
    primary.process.send_signal(signal.SIGSTOP)
    secondary.process.send_signal(signal.SIGTERM)
    assert secondary.process.wait(30) == 0
