"""Running jobs inside the test's process, which saves the seconds that importing torch takes."""

from contextlib import closing, contextmanager

from rollboard.backend.server.service import Runner
from rollboard.backend.server.store import open_database
from rollboard.backend.training.jobs.__main__ import main


@contextmanager
def inline_runner(home):
    """Yield a real runner whose `submit` returns when the job has ended."""
    with closing(open_database(home)) as database:
        runner = Runner(home, database)
        runner.supervisor._executors[None].start = lambda launch: main(launch.folder)
        try:
            yield runner
        finally:
            runner.catalog.close()
            if runner.supervisor._folder_lock is not None:
                runner.supervisor._folder_lock.close()


def run_to_end(runner, values, status="succeeded"):
    """Run a spec on an inline runner, assert its final status, and return the run."""
    run = runner.submit(values)
    runner.supervisor.tick()
    run = runner.run(run.id)
    assert run.status == status, run.error
    return run
