"""The simulator's record of one episode."""

from collections import defaultdict
from collections.abc import Collection

from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.cases import Case
from rollboard.backend.envs.tasks.flatmate.contract import Phase, Visit, required_bookings


class EpisodeState:
    """What has happened so far, and what is left to do. Tools and the user's answers update it."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.phase: Phase = "buyer"
        self.unknown = {
            phase: [name for name in fields if name not in case.volunteered[phase]]
            for phase, fields in case.fields.items()
        }
        # The tools that have succeeded, and the posts and visits that each succeeded on.
        self.used: set[str] = set()
        self.posts_of: defaultdict[str, set[str]] = defaultdict(set)
        self.visits_of: defaultdict[str, set[Visit]] = defaultdict(set)
        self.selected: list[str] = []
        self.has_chosen = False
        self.offered: set[str] = set()  # Slots that the buyer was asked to confirm.
        self.agreed: set[Visit] = set()
        self.booked: list[Visit] = []

    @property
    def store_tool(self) -> str:
        return contract.STORE_SELLER if self.phase == "seller" else contract.STORE_BUYER

    @property
    def known_posts(self) -> list[str]:
        source = contract.STORE_SELLER if self.case.kind == contract.SELLER_FOLLOWUP else contract.SEARCH
        return [*self.case.posts] if source in self.used else []

    @property
    def awaits_choice(self) -> bool:
        return self.case.kind == contract.MULTI and contract.SEARCH in self.used and not self.has_chosen

    @property
    def checked(self) -> list[Visit]:
        """The visits that calendar checks have returned."""
        posts = self.posts_of[contract.CALENDAR]
        return [
            (name, slot) for name, post in self.case.posts.items() if name in posts for slot in post.slots
        ]

    @property
    def open_visits(self) -> list[Visit]:
        """The checked visits to a wanted post that repeat neither the post nor the time of a booking."""
        taken = {part for visit in self.booked for part in visit}
        return [visit for visit in self.checked if visit[0] in self.case.wanted and taken.isdisjoint(visit)]

    @property
    def booked_visits(self) -> list[dict[str, str]]:
        return [{"post_id": post, "time": slot} for post, slot in self.booked]

    @property
    def is_complete(self) -> bool:
        return len(self.booked) >= required_bookings(self.case.kind)

    def progress(self) -> tuple[int, int]:
        """Return how many steps of the usual order are done, and how much is left of the next."""
        steps = self._remaining_work()
        return next(((done, len(left)) for done, left in enumerate(steps) if left), (len(steps), 0))

    def _remaining_work(self) -> list[Collection[object]]:
        """Return what is left of each step, in order. A finished step is empty."""
        posts = self.case.posts

        def calls(*tools: str) -> list[set[str]]:
            return [{tool} - self.used for tool in tools]

        first_steps = [self.unknown["buyer"], *calls(contract.STORE_BUYER, contract.SEARCH)]
        if self.case.kind == contract.SELLER_FOLLOWUP:
            last_steps = calls(
                contract.STORE_SELLER, contract.MATCH, contract.TABLE_SLOTS, *contract.TABLE_STEPS
            )
            return [*first_steps, *calls(contract.CLOSE), self.unknown["seller"], *last_steps]
        choice = [] if self.has_chosen else [contract.CHOICES_FIELD]
        return [
            *first_steps,
            posts.keys() - self.posts_of[contract.MATCH],
            {name for name, post in posts.items() if post.is_in_area} - self.posts_of[contract.COMMUTE],
            *([choice] if self.case.kind == contract.MULTI else []),
            set(self.case.wanted) - self.posts_of[contract.CALENDAR],
            *([] for _ in self.booked for _step in ("agree", "contact", "book")),
            *([] if self.is_complete else self._next_visit()),
        ]

    def _next_visit(self) -> list[Collection[object]]:
        agreed = self.agreed.intersection(self.open_visits)
        untried = {slot for _, slot in self.open_visits} - self.offered
        return [
            [] if agreed else {"agreement", *untried},
            [] if agreed & self.visits_of[contract.CONTACT] else [contract.CONTACT],
            [contract.BOOK],
        ]
