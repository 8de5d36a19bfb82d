"""python -m benchmarks.store.without serve ...: the gateway with its store taken out, as the yardstick."""

from gateway.cli import main
from gateway.store import Store
from gateway.store.batch import Batch, Mirror
from gateway.telemetry import Telemetry


def nothing(*arguments):
    pass


async def never_start(store):
    pass


if __name__ == "__main__":
    Store.start = never_start
    Telemetry._remember = Batch.add_incident = Mirror.put_text = Mirror.put_record = nothing
    raise SystemExit(main())
