"""Judges for the stub server, which answer in the form that they are asked for."""

import json
import re


def judging(score):
    """Return an answer that gives each attempt `score(attempt, material, place)`."""

    def answer(body):
        system, user = (each["content"] for each in body["messages"])
        material, verdict = json.loads(user), {}
        for place, (label, key) in enumerate(re.findall(r'"reason(\w*)": "[^"]*", "(\w+)"', system)):
            attempt = material[f"attempt{label}"]
            verdict |= {f"reason{label}": f"<b>I read {attempt}", key: score(attempt, material, place)}
        return f"My verdict:\n```json\n{json.dumps(verdict)}\n```"

    return answer


def knows_sums(attempt, material, _place):
    numbers = re.findall(r"\d+", material["task"][-1]["user"])
    return 10 * (attempt.split()[:1] == [str(sum(map(int, numbers)))])


def write_sums(path, count=40):
    rows = ({"question": f"What is {each} + 3?", "answer": str(each + 3)} for each in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)
