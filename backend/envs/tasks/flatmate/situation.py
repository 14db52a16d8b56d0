"""Working out from one observation where an episode stands."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate import observations as read
from rollboard.backend.envs.tasks.flatmate.contract import CHOICES_FIELD, Visit, mentions
from rollboard.backend.envs.tasks.flatmate.observations import as_object, as_texts

# The steps that are not tools.
NOTHING, AGREEMENT = "nothing", "buyer agreed"


@dataclass(frozen=True)
class Situation:
    """The last finished step, and what the next one needs.

    The prompt shows this and the expert sees no more, so the model can copy every move of the expert's.
    """

    done: str  # The last step of the usual order that is finished, with all those before it.
    missing: Sequence[str] = ()  # Fields still to ask for.
    posts: Sequence[str] | None = None  # In play, and not yet through the next step.
    slots: Sequence[str] | None = None  # Not yet tried.
    visit: Visit | None = None  # Being arranged.


def read_situation(observation: JsonObject) -> Situation:
    return _Reader(observation).situation()


class _Reader:
    def __init__(self, observation: JsonObject) -> None:
        self._observation = observation
        self._calls, self._exchanges = read.calls(observation), read.exchanges(observation)
        self._used = {call.tool for call in self._calls if call.succeeded}
        self._remaining = as_texts(observation.get("remaining_required_fields"))

    def situation(self) -> Situation:
        if self._observation.get("phase") == "seller":
            if contract.STORE_SELLER not in self._used:
                return Situation(contract.CLOSE, self._missing_fields())
            return self._seller_stage()
        if contract.STORE_BUYER not in self._used:
            return Situation(NOTHING, self._missing_fields())
        if contract.SEARCH not in self._used:
            return Situation(contract.STORE_BUYER)
        return self._posts_stage(as_texts(read.latest_result(self._observation, contract.SEARCH, "post_ids")))

    def _missing_fields(self) -> list[str]:
        """Return the fields still to ask for.

        A name that was just asked for in vain is spelt with spaces, in case the server wants those.
        """
        asked = self._exchanges[-1][0] if self._exchanges else ""
        fields = [name for name in self._remaining if name != CHOICES_FIELD]
        return [name.replace("_", " ") if mentions(asked, name) else name for name in fields]

    def _posts_stage(self, posts: list[str]) -> Situation:
        if (left := self._pending_posts(contract.MATCH, posts)) or not posts:
            return Situation(contract.SEARCH, posts=left)
        posts = self._in_area(posts) or posts
        if left := self._pending_posts(contract.COMMUTE, posts):
            return Situation(contract.MATCH, posts=left)
        if self._observation.get("scenario_id") == contract.MULTI or CHOICES_FIELD in self._remaining:
            answers = [answer for said, answer in self._exchanges if mentions(said, "which")]
            if CHOICES_FIELD in self._remaining or not answers:
                return Situation(contract.COMMUTE, [CHOICES_FIELD], posts)
            named = [post for post in posts if any(mentions(answer, post) for answer in answers)]
            posts = named or as_texts(self._observation.get("selected_posts")) or posts
        if left := self._pending_posts(contract.CALENDAR, posts):
            return Situation(contract.COMMUTE, posts=left)
        return self._booking_stage(self._visits("calendar_slots", posts))

    def _booking_stage(self, checked: list[Visit]) -> Situation:
        booked = read.bookings(self._observation)
        taken = {part for visit in booked for part in visit}
        visits = [visit for visit in checked if taken.isdisjoint(visit)]
        offers = [(said, answer) for said, answer in self._exchanges if "confirm" in said.lower()]
        steps = (contract.CONTACT, contract.BOOK)
        if read.is_satisfied(self._observation, "buyer_confirmed"):
            # Newest first: a refusal may repeat its slot too, and then the flag belongs to the last offer.
            echoed = [
                visit
                for said, answer in reversed(offers)
                for visit in visits
                if mentions(said, visit[1]) and mentions(answer, visit[1])
            ]
            for visit in echoed:
                done, failures = self._attempts(steps, visit)
                if failures < echoed.count(visit):
                    return Situation(contract.CONTACT if done else AGREEMENT, visit=visit)
        # Once every slot has been tried, a new round begins.
        offer_counts = {slot: sum(mentions(said, slot) for said, _ in offers) for _, slot in visits}
        untried = [slot for slot, count in offer_counts.items() if count == min(offer_counts.values())]
        return Situation(contract.BOOK if booked else contract.CALENDAR, slots=untried)

    def _seller_stage(self) -> Situation:
        posts = as_texts([read.latest_result(self._observation, contract.STORE_SELLER, "post_id")])
        for done, tool in ((contract.STORE_SELLER, contract.MATCH), (contract.MATCH, contract.TABLE_SLOTS)):
            if left := self._pending_posts(tool, posts):
                return Situation(done, posts=left)
        visits = self._visits("slot_matches", posts)
        if not visits:
            return Situation(contract.TABLE_SLOTS, slots=[])
        attempts = {visit: self._attempts(contract.TABLE_STEPS, visit) for visit in visits}
        visit = min(visits, key=lambda each: (attempts[each][1], -attempts[each][0]))
        return Situation((contract.TABLE_SLOTS, *contract.TABLE_STEPS)[attempts[visit][0]], visit=visit)

    def _pending_posts(self, tool: str, posts: list[str]) -> list[str]:
        covered = {
            post for call in self._calls if call.tool == tool and call.succeeded for post in call.posts
        }
        return [post for post in posts if post not in covered]

    def _by_post(self, key: str) -> JsonObject:
        results = read.results(self._observation, key)
        return {post: value for result in results for post, value in as_object(result).items()}

    def _in_area(self, posts: list[str]) -> list[str]:
        """Return the posts in the buyer's area.

        The contract leaves the shape of `matches` open, so only a plain no rules a post out.
        """
        verdicts = self._by_post("matches")
        return [
            post
            for post in posts
            if verdicts.get(post) is not False and as_object(verdicts.get(post)).get("match") is not False
        ]

    def _visits(self, key: str, posts: list[str]) -> list[Visit]:
        slots = self._by_post(key)
        return [(post, slot) for post in posts for slot in as_texts(slots.get(post))]

    def _attempts(self, steps: Sequence[str], visit: Visit) -> tuple[int, int]:
        """Count the steps done on a visit, and how often the next one failed though it was due."""
        done = failures = 0
        for call in self._calls:
            if call.visit == visit and done < len(steps) and call.tool == steps[done]:
                done, failures = done + call.succeeded, failures + (not call.succeeded)
        return done, failures
