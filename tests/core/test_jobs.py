import queue
import threading

import pytest

from workbench.core.events import Progress, Waiting
from workbench.core.hub import in_background
from workbench.core.jobs import Failed, Finished, Worker


@pytest.fixture
def served():
    events = queue.Queue()
    worker = Worker("test worker", lambda ticket, event: events.put((ticket, event)))

    def outcome():
        while not isinstance((item := events.get(timeout=20))[1], Finished | Failed):
            pass
        return item

    yield worker, outcome
    worker.close()


def endless(started, cleaned):
    try:
        while True:
            started.set()
            yield Progress("working")
    finally:
        cleaned.append(threading.current_thread().name)


def test_a_short_request_is_served_during_a_long_job_which_cleans_up_on_the_worker(served):
    (worker, outcome), started, cleaned = served, threading.Event(), []
    worker.submit("long", lambda: endless(started, cleaned))
    assert started.wait(20)
    worker.submit("short", lambda: list(cleaned))
    assert outcome()[1] == Finished([])
    worker.cancel("long")
    worker.submit("short", lambda: list(cleaned))
    assert outcome()[1] == Finished(["test worker"])


def test_only_the_newest_of_a_kind_is_served_and_a_late_result_never_arrives(served):
    (worker, outcome), started, release, ran = served, threading.Event(), threading.Event(), []
    worker.submit("look", lambda: started.set() or release.wait(20))
    assert started.wait(20)
    tickets = [worker.submit("look", lambda n=n: ran.append(n)) for n in range(5)]
    release.set()
    assert outcome()[0] is tickets[-1]
    assert ran == [4]


def test_a_failure_is_delivered_and_the_worker_lives_on(served):
    worker, outcome = served
    worker.submit("bad", lambda: 1 / 0)
    assert isinstance(outcome()[1].error, ZeroDivisionError)
    worker.submit("good", lambda: 7)
    assert outcome()[1] == Finished(7)


def test_a_failed_last_save_is_heard_of(served):
    (worker, outcome), started = served, threading.Event()

    def job():
        try:
            yield from endless(started, [])
        finally:
            raise OSError("disk full")

    worker.submit("run", job)
    assert started.wait(20)
    worker.cancel("run")
    assert outcome()[1].in_cleanup


def test_a_download_reports_progress_and_stops_when_cancelled():
    stopped = threading.Event()

    def download(transfer):
        try:
            while not stopped.wait(0.001):
                transfer.advance(1)
        finally:
            stopped.set()

    job = in_background("Downloading", download)
    assert isinstance(next(event for event in job if event.done > 2), Waiting)
    job.close()
    assert stopped.wait(20)
