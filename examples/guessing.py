"""An environment of several turns. In the tasks folder: rollboard train guessing:task --wait"""

from rollboard import EnvironmentTask, InvalidAction, Step


class HigherOrLower:
    def reset(self, seed):
        self.secret = seed
        return "I am thinking of a number from 0 to 99. Reply with your guess, in digits alone."

    def step(self, reply):
        if not (reply.strip().isdecimal() and len(reply) < 9):
            raise InvalidAction("The reply is not a number.")
        if int(reply) == self.secret:
            return Step("Right.", reward=1.0, done=True, success=True)
        return Step("Higher." if int(reply) < self.secret else "Lower.", reward=-0.05)


def halving(messages):
    low, high = 0, 99
    for guess, hint in zip(messages[1::2], messages[2::2], strict=True):
        number = int(guess["content"])
        low, high = (number + 1, high) if hint["content"] == "Higher." else (low, number - 1)
    return str((low + high) // 2)


task = EnvironmentTask(
    environment=HigherOrLower,
    max_turns=7,
    train_seeds=[seed for seed in range(100) if seed % 5 > 1],
    validation_seeds=range(1, 100, 5),
    held_out_seeds=range(0, 100, 5),
    expert=halving,
    settings={"sampling.max_reply_tokens": 4, "warm_start.source": "expert"},
)
