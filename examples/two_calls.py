"""An agent program. It needs the openai extra. In the tasks folder: rollboard train two_calls:task --wait"""

import re

from openai import OpenAI

from rollboard import AgentTask


def solve_then_answer(base_url, row):
    messages = []
    with OpenAI(base_url=base_url, api_key="any") as client:
        for text in (row["prompt"], "Now give only the number."):
            messages.append({"role": "user", "content": text})
            reply = client.chat.completions.create(model="policy", messages=messages).choices[0].message
            messages.append({"role": "assistant", "content": reply.content})
    is_right = re.findall(r"\d+", messages[-1]["content"]) == [row["solution"]]
    return {"reward": float(is_right), "success": is_right}


task = AgentTask(
    description="Work out a product, then state it.",
    rows=[
        {"prompt": f"What is {a} times {b}?", "solution": str(a * b)}
        for a in range(2, 13)
        for b in range(2, 20)
    ],
    agent=solve_then_answer,
    settings={"sampling.max_reply_tokens": 24},
)
