"""The built-in graders, through their real worker process."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollboard.backend.envs.graders import exact, math, process, regex, schemas
from rollboard.backend.envs.task import Ungradable

GOLD = "Each crate holds 9, so 9 * 2 = $<<9*2=18>>18.\n#### 18"
PERSON = json.dumps({"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}})
SLOW_PATTERN, SLOW_TEXT = "(a+)+$", "a" * 60 + "!"


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        *((reply, GOLD) for reply in (GOLD, "18", "18.0", "**18**", "#### $18.", "#### 18 dollars", "36/2")),
        ("#### 18\nThat took 2 steps.", GOLD),
        ("#### 17\nNo, let me redo that.\n#### 18", GOLD),
        ("#### Step 1\nShe has 9.\n#### Result\nShe earns $18 a day.", GOLD),
        ("She pays $5 and then earns $18.", GOLD),
        ("The answer is 18, found in 2 steps.", GOLD),
        ("The answer is 9 * 2 = 18.", GOLD),
        ("So it is $\\boxed{18}$ after 3 days.", GOLD),
        ("\\boxed{18 \\text{ dollars}}\n#### 18", GOLD),
        ("<think>\\boxed{3}</think><answer>\\boxed{18}</answer>", GOLD),
        ("#### 2125", "#### 2,125"),
        ("It costs $1,450,000.", "#### 1450000"),
        ("It falls to \N{MINUS SIGN}10 degrees.", "#### -10"),
        ("He is at -$3 now.", "#### -3"),
        ("We get $\\frac{2}{4}$ of it.", "0.5"),
        ("\\boxed{(x+1)^2}", "x^2+2x+1"),
        ("\\boxed{\\sqrt{8}}", "So $\\boxed{2\\sqrt{2}}$."),
        ("\\boxed{2, 1}", "1, 2"),
        ("x = 7", "007"),
        ("#### 1000", "1e3"),
        ("#### .5", "1/2"),
        ("#### 18 dollars\n\nHope this helps, ask 1 more", GOLD),
        ("#### 1. Add them up\nThe answer is 18.", GOLD),
        ("#### 2500000", "2.5 million"),
        ("#### 1 1/2", "1.5"),
        ("#### 0.00000020", "0.0000002"),
        ("\\boxed{2 \\times 10^{-17}}", "2e-17"),
        ("\\boxed{0.0001}", "\\frac{1}{10000}"),
        ("\\boxed{0.333333}", "\\frac13"),
        ("\\boxed{602000000000000000000000}", "6.02e23"),
        ("\\boxed{\\sqrt{2}\\sqrt{3} - \\sqrt{6}}", "0"),
        ("So the area is 6\\pi (about twenty).", "6\\pi"),
        ("**Answer:** 6π", "6\\pi"),
        ("The answer is 2√3.", "\\sqrt{12}"),
        ("Answer: x", "x"),
        ("The roots are 1 and -2.", "-2, 1"),
        ("So x = 1 or x = -2.", "1,-2"),
        ("Answer: Evelyn.", "\\text{Evelyn}"),
        *((f"It is {each}.", "18") for each in ("18 m", "18 cm²", "18 km/h", "18kg", "the 18th", "x = 18")),
        *((f"It is {each}.", "18") for each in ("9 x 2 = 18", "$9 x 2 = $18", "18 m/s", "18°C", "18L")),
        *(
            (each, "24")
            for each in ("答案\uff1a24", "所以一共有24个。", "答案是24\uff0c共3步", "\\boxed{24个}")
        ),
        *((each, "24") for each in ("答えは\uff12\uff14です", "Ответ: 24", "정답은 24입니다")),
        *((each, "C") for each in ("The answer is C.", "C", "(c)", "C) 24", "\\boxed{\\textbf{(C)}\\ 24}")),
        *(
            (each, "C")
            for each in ("答案是C", "A cat is no dog, so I pick **C**.", "Answer: C, since B is odd")
        ),
        ("The answer is A because B is odd.", "\\text{(A)}"),
    ],
)
def test_math_accepts(reply, gold):
    assert math.is_right(reply, gold) is True


@pytest.mark.parametrize(
    "reply",
    [
        *("", "I do not know.", "#### 19", "#### -18", "#### 180", "#### 1.8", "\\boxed{18", "####"),
        "The answer is 18.\n#### 19",
        "#### 17 dollars\nShe sold 18 eggs",
        "#### 18 million",
        "<think>#### 18</think>No idea.",
        "<think>It is 18",
        "It is 2^18 in all.",
        pytest.param("(" * 200, id="brackets"),
        pytest.param("18+0" + "+0" * 400, id="babble"),
        *("#### 17 or 18", "#### 18 or 17", "#### 17, 18", "#### 17 18", "#### 17 1", "#### 17\n#### 18"),
        *("16 17 18", "16\n17\n18", "It is 16, 17 or 18.", "The answer is 18 or 19.", "It is 17-18 eggs."),
        *(
            "It is 17 eggs or 18 eggs.",
            "It is 17, maybe 18.",
            "\\boxed{17} or \\boxed{18}",
            "\\boxed{17, 18}",
        ),
        *("$\\boxed{17}$, $\\boxed{18}$", "<answer>17 apples, 18 pears</answer>", "It is $17$ or $18$."),
    ],
)
def test_math_refuses_wrong_and_hedged_replies(reply):
    assert math.is_right(reply, GOLD) is False


@pytest.mark.parametrize(
    "gold",
    [
        *("6\\pi", "2\\sqrt{5}", "\\frac 34", "1 - 12i", "2k", "p - q", "x^3+3x-6", "(a+5)(b+2)", "52_8"),
        *("(3,4]", "(-\\infty, 2) \\cup (3, \\infty)", "3, 5, 7", "y = 2x + 3", "10,\\!080", "90^\\circ"),
        *("\\begin{pmatrix} 1/5 \\\\ -18/5 \\end{pmatrix}", "15\\mbox{ cm}^2", "\\text{(B)}", "\\text{even}"),
    ],
)
@pytest.mark.parametrize("form", ["\\boxed{%s}", "It is $%s$.", "Step 1.\nAnswer: %s", "The answer is %s."])
def test_latex_is_read_whole_in_every_form(form, gold):
    assert math.is_right(form % gold, gold) is True


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        *((f"Answer: {each}", "6") for each in ("6\\pi", "6π", "6x", "6 + 2i", "6^{2}", "(6, 1)", "1 + 6")),
        *((f"So we get {each} here.", "6") for each in ("6\\sqrt{2}", "\\sqrt{6}", "x - 6", "6xy")),
        ("Answer: 6", "6\\pi"),
        ("Answer: 5\\pi or 6\\pi", "6\\pi"),
        ("\\boxed{6 \\text{ or 7}}", "6"),
        ("\\boxed{x = 5 or x = 6}", "6"),
        ("The roots are 1, 2 and 3.", "1, 2"),
        ("\\boxed{52_9}", "52_8"),
        *((f"\\boxed{{{each}}}", "5e-17") for each in ("2e-17", "0", "2 \\times 10^{-17}", "-5e-17")),
        ("\\boxed{10^{-20}}", "0"),
        ("\\boxed{(1, 0.0000001)}", "(1, 0.0000002)"),
        ("\\boxed{x = 2^{-70}}", "x = 2^{-71}"),
        *((each, "C") for each in ("The answer is B.", "The answer is B or C.", "A, B, C", "\\boxed{C+1}")),
        *((each, "C") for each in ("C is odd, so the answer is 4.", "\\boxed{C} or \\boxed{D}", "")),
        ("A guess will not do.", "A"),
        ("Answer: odd or even", "\\text{even}"),
        *((each, "24") for each in ("答案\uff1a25", "答案是23或24", "答案是23、24")),
    ],
)
def test_math_refuses_a_part_a_neighbour_or_a_hedge(reply, gold):
    assert math.is_right(reply, gold) is False


@pytest.mark.parametrize(
    "gold",
    [
        "3,5",
        "1.250,75",
        "(4)",
        "3:30",
        "2024-01-02",
        "no",
        "",
        "Paris",
        "2 hours and 30 minutes",
        "#### 17 or 18",
        "\\frac{1}{",
    ],
)
def test_a_gold_answer_that_cannot_be_read_is_ungradable(gold):
    with pytest.raises(Ungradable, match="gold answer"):
        math.is_right(gold, gold)


def test_a_number_is_never_cut_short_or_rounded_into_another():
    assert math.is_right("#### 0.0000001", "0.0000002") is False
    with pytest.raises(Ungradable, match="captures only '1'"):
        regex.is_right("#### 1,200", r"#### (\d+)", "#### 1,250")


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*"{}$\\\n ,.=-*x7\ud800\0", "####", "\\boxed{", "<answer>", "</answer>"])))
def test_junk_gets_a_verdict(pieces):
    assert math.is_right("".join(pieces), "#### 1234") is False


def test_threads_each_get_their_own_verdict():
    with ThreadPoolExecutor(8) as threads:
        verdicts = list(threads.map(lambda n: math.is_right(f"#### {n - n % 2}", str(n)), range(40)))
    assert verdicts == [True, False] * 20


def test_exact_match_overlooks_only_spacing_and_reasoning():
    assert exact.is_right("<think>Rome?</think> Sa\u0303o  Paulo\n", "S\xe3o Paulo")
    assert not any(exact.is_right(each, "007") for each in ("7", "007.", "It is 007", "", "<think>007"))
    assert not exact.is_right("na", "NA")


@pytest.mark.parametrize(
    ("reply", "pattern", "gold", "expected"),
    [
        ("Answer: A. No, Answer: B", r"Answer: ([A-D])", "B", True),
        ("Answer: B. No, Answer: A", r"Answer: ([A-D])", "B", False),
        ("B", r"Answer: ([A-D])", "B", False),
        ("#### 18", r"#### (\d+)", GOLD, True),
        ("5", r"(\d+)", "3.5", False),
        ("Paris\n", r"(.*)", "Paris", True),
        ("555-0100", r"^\d{3}-\d{4}$", None, True),
        ("call 555-0100", r"^\d{3}-\d{4}$", None, False),
    ],
)
def test_regex(reply, pattern, gold, expected):
    assert regex.is_right(reply, pattern, gold) is expected


def test_json_schema():
    assert schemas.is_right('{"age": 3}', PERSON)
    assert schemas.is_right('<think>{}</think>Here:\n```json\n{"age": 3}\n```', PERSON)
    wrong = ['{"age": "3"}', "[]", "null", '{"age": NaN}', '{"age": 3', "[" * 100_000, '"\ud800"', ""]
    assert [schemas.is_right(each, PERSON) for each in wrong] == [False] * len(wrong)


@pytest.mark.parametrize("schema", ["{", '{"type": "text"}', '{"$ref": "#/$defs/gone"}', '{"$ref": "#"}'])
def test_a_broken_schema_is_ungradable(schema):
    with pytest.raises(Ungradable):
        schemas.is_right("{}", schema)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_remote_schema_is_never_fetched(keyword):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(Ungradable):
            schemas.is_right("{}", json.dumps({keyword: f"http://127.0.0.1:{server.getsockname()[1]}/s"}))
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "endless",
    [
        lambda: math.is_right("#### 9^{9^{9^9}}", "18"),
        lambda: regex.is_right(SLOW_TEXT, SLOW_PATTERN, "a"),
        lambda: schemas.is_right(json.dumps(SLOW_TEXT), json.dumps({"pattern": SLOW_PATTERN})),
    ],
)
def test_a_timeout_on_a_thread_is_ungradable_and_grading_goes_on(endless, monkeypatch):
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(process, "CPU_SECONDS", 0.2)
        with pytest.raises(Ungradable, match=r"limit of 0\.2 s"):
            thread.submit(endless).result()
    assert regex.is_right("a", "a", None)


def test_a_killed_worker_is_replaced():
    assert regex.is_right("a", "a", None)
    worker = process._WORKER._process
    worker.kill()
    worker.wait()
    assert regex.is_right("a", "a", None)


def test_the_worker_ends_with_a_parent_that_is_killed():
    script = (
        "import os; from rollboard.backend.envs.graders import regex; "
        f"print(regex.is_right('a', 'a', None), flush=True); os.kill(os.getpid(), {signal.SIGKILL:d})"
    )
    # The worker shares this stderr pipe, so the call returns only once the worker has gone too.
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (-signal.SIGKILL, b"True\n")
