"""What outlives a restart: one private SQLite file, which one thread reads and writes.

The event loop only adds to a batch, which is written every second. The file holds two kinds of thing:

- The log: requests, usage, counts and incidents. It is read when an operator asks.
- The mirror: records and texts. They live in memory, and are read back when the file is opened.
"""

from gateway.store.batch import ReadBack, Record, Story, Text
from gateway.store.file import default_path
from gateway.store.retention import Retention, day_of
from gateway.store.store import Store

__all__ = ["ReadBack", "Record", "Retention", "Store", "Story", "Text", "day_of", "default_path"]
