"""Each replica's recent traffic, canaries and trips. No I/O; time is an argument."""

from collections import defaultdict, deque

from gateway.guard import Kind
from gateway.json import Json
from gateway.telemetry.incidents import Incident

STEP_SECONDS = 10
STEPS = 30
RECENT_SECONDS = STEPS * STEP_SECONDS
WORRYING_TRIPS = 3
"""So many recent floods and salads make a replica suspect, even if nothing has quarantined it."""
KEPT_TRIPS = 1000


class Activity:
    def __init__(self) -> None:
        self._counts: dict[int, list[int]] = {}
        self.last_passed: float | None = None
        """When its canaries last passed."""

    def add(self, now: float, tripped: bool) -> None:
        step = int(now // STEP_SECONDS)
        if step not in self._counts:
            self._counts = {kept: counts for kept, counts in self._counts.items() if kept > step - STEPS}
            self._counts[step] = [0, 0]
        self._counts[step][0] += 1
        self._counts[step][1] += tripped

    def series(self, now: float) -> tuple[list[int], list[int]]:
        """Attempts and trips in each step, oldest first."""
        last = int(now // STEP_SECONDS)
        counts = [self._counts.get(step, (0, 0)) for step in range(last - STEPS + 1, last + 1)]
        return [attempts for attempts, _ in counts], [trips for _, trips in counts]


class Trips:
    """Kept for each replica apart from the list of incidents, so that trouble elsewhere cannot push them out."""

    def __init__(self) -> None:
        self._by_replica: dict[tuple[str, str], deque[Incident]] = defaultdict(lambda: deque(maxlen=KEPT_TRIPS))

    def note(self, incident: Incident) -> None:
        """Takes every incident. A repetition that turns out to be meant withdraws its request's earlier trips."""
        if incident["meant"]:
            for trips in self._by_replica.values() if incident["request_id"] else ():
                for withdrawn in [trip for trip in trips if trip["request_id"] == incident["request_id"]]:
                    trips.remove(withdrawn)
        elif incident["onset"] is not None:
            trips = self._by_replica[incident["backend"], incident["served_as"]]
            while trips and trips[0]["time"] < incident["time"] - RECENT_SECONDS:
                trips.popleft()
            trips.append(incident)

    def drop_excerpts(self) -> None:
        for trips in self._by_replica.values():
            for trip in trips:
                trip["excerpt"] = None

    def summary(self, backend: str, served_as: str, now: float) -> Json:
        """Only the last trip may be a canary's. Floods and salads are the kinds that point at the engine."""
        trips = self._by_replica.get((backend, served_as), ())
        recent = [trip for trip in trips if trip["request_id"] and trip["time"] > now - RECENT_SECONDS]
        garbage = [trip["time"] for trip in recent if trip["kind"] in (Kind.FLOOD, Kind.SALAD)]
        return {
            "recent_trips": len(recent),
            "last_trip": trips[-1] if trips else None,
            "garbage_times": garbage[-WORRYING_TRIPS:],
        }
