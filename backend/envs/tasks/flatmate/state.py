"""What has happened in one episode, and what is left to do."""

from collections import defaultdict
from collections.abc import Collection

from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.cases import Case
from rollboard.backend.envs.tasks.flatmate.contract import Phase, Visit, needed_bookings


class EpisodeState:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.phase: Phase = "buyer"
        self.unknown = {
            phase: [name for name in fields if name not in case.volunteered[phase]]
            for phase, fields in case.fields.items()
        }
        # By tool, what it has succeeded on.
        self.used: set[str] = set()
        self.posts_of: defaultdict[str, set[str]] = defaultdict(set)
        self.visits_of: defaultdict[str, set[Visit]] = defaultdict(set)
        self.selected: list[str] = []
        self.has_chosen = False
        self.offered: set[str] = set()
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
        """What calendar checks have returned."""
        posts = self.posts_of[contract.CALENDAR]
        return [
            (name, slot) for name, post in self.case.posts.items() if name in posts for slot in post.slots
        ]

    @property
    def open_visits(self) -> list[Visit]:
        """Those of a wanted post that repeat neither the post nor the time of a booking."""
        taken = {part for visit in self.booked for part in visit}
        return [visit for visit in self.checked if visit[0] in self.case.wanted and taken.isdisjoint(visit)]

    @property
    def booked_visits(self) -> list[dict[str, str]]:
        return [{"post_id": post, "time": slot} for post, slot in self.booked]

    @property
    def is_complete(self) -> bool:
        return len(self.booked) >= needed_bookings(self.case.kind)

    def standing(self) -> tuple[int, int]:
        """How many steps of the usual order are done, and how much is left of the next."""
        agenda = self._agenda()
        return next(((done, len(left)) for done, left in enumerate(agenda) if left), (len(agenda), 0))

    def _agenda(self) -> list[Collection[object]]:
        """For each step in order, what is left of it."""
        posts = self.case.posts

        def calls(*tools: str) -> list[set[str]]:
            return [{tool} - self.used for tool in tools]

        opening = [self.unknown["buyer"], *calls(contract.STORE_BUYER, contract.SEARCH)]
        if self.case.kind == contract.SELLER_FOLLOWUP:
            closing = calls(
                contract.STORE_SELLER, contract.MATCH, contract.TABLE_SLOTS, *contract.TABLE_STEPS
            )
            return [*opening, *calls(contract.CLOSE), self.unknown["seller"], *closing]
        return [
            *opening,
            posts.keys() - self.posts_of[contract.MATCH],
            {name for name, post in posts.items() if post.is_in_area} - self.posts_of[contract.COMMUTE],
            *(
                [[] if self.has_chosen else [contract.CHOICES_FIELD]]
                if self.case.kind == contract.MULTI
                else []
            ),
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
