"""Exports of real runs, against a mock Hub."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
import torch
from huggingface_hub import ModelCard, constants
from markdown_it import MarkdownIt
from peft import LoraConfig, PeftModel, get_peft_model
from streamlit.testing.v1 import AppTest
from support.jobs import inline_runner, run_to_end
from support.mock_hub import TOKEN, Repository, as_the_only_hub, mock_hub
from support.processes import command, command_json, kill_jobs, read_files, wait_until
from support.tiny_model import save_tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollboard.backend.client.public import Client
from rollboard.backend.config.building import overlay
from rollboard.backend.core import locks
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.integrations.export.card import CardFacts, render_model_card
from rollboard.backend.integrations.export.folder import Card, ExportFolder, ExportOrder
from rollboard.backend.integrations.export.privacy import censor_for
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.exports import ExportFile
from rollboard.backend.schemas.runs import Alert
from rollboard.backend.server import exports
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.store import open_database
from rollboard.backend.training.jobs.export import main
from rollboard.backend.training.models.exporting import write_export
from rollboard.pages.runs import export as export_page
from rollboard.storage import runs

BASE = "acme/tiny"
SHARED_FILES = {"README.md", "chat_template.jinja", "tokenizer.json", "tokenizer_config.json"}
SHARED_FILES.add("rollboard_agent.json")
ADAPTER_FILES = {*SHARED_FILES, "adapter_config.json", "adapter_model.safetensors"}
MODEL_FILES = {*SHARED_FILES, "config.json", "generation_config.json", "model.safetensors"}
BLANK_CARD = Card(prompt=None, text="", hub_text="")


@pytest.fixture(scope="module", autouse=True)
def hub(tmp_path_factory):
    with mock_hub() as hub, as_the_only_hub(hub, tmp_path_factory.mktemp("hf")):
        yield hub


@pytest.fixture(scope="module", autouse=True)
def start_process():
    """Run exports in this process, which saves importing torch for each. Yields the real function."""
    real = exports._start_process
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exports, "_start_process", lambda place, _lock: main(place))
        yield real


@pytest.fixture
def real_processes(start_process, monkeypatch):
    monkeypatch.setattr(exports, "_start_process", start_process)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("home"))
    yield home
    kill_jobs(home)


@contextmanager
def runner_client(home):
    with private_runner(home) as url, Client(url, home.token()) as client:
        yield client


@pytest.fixture(scope="module")
def local_run(home, tiny_spec, tiny_model, tmp_path_factory):
    """A run whose base is a local folder, with files that name that folder as older libraries did."""
    base = shutil.copytree(tiny_model, tmp_path_factory.mktemp("local") / "private base")
    for name, key in (("config.json", "_name_or_path"), ("tokenizer_config.json", "vocab_path")):
        (base / name).write_text(json.dumps(json.loads((base / name).read_text()) | {key: str(base)}))
    short = {"model": str(base), "steps": 1, "warm_start": {"steps": 1}, "evaluation": {"validate_every": 0}}
    with inline_runner(home) as runner:
        return run_to_end(runner, overlay(tiny_spec, short))


@pytest.fixture(scope="module")
def run(home, hub, tiny_spec, tiny_model):
    """A run trained on a Hub model, whose weights a later commit corrupts."""
    hub.publish(BASE, contents(tiny_model))
    with inline_runner(home) as runner:
        run = run_to_end(runner, overlay(tiny_spec, {"model": BASE, "name": "bank: first try", "steps": 2}))
    hub.publish(BASE, {"model.safetensors": b"spoilt"})
    return run


@pytest.fixture(scope="module")
def client(home, run, local_run):
    with runner_client(home) as client:
        yield client


@pytest.fixture(scope="module")
def exported(client, home, hub, run, tmp_path_factory):
    """A folder with both kinds of export, fetched by a command that shares no data with the runner."""
    elsewhere, writes = Home(tmp_path_factory.mktemp("elsewhere")), len(hub.writes)
    remote = {"ROLLBOARD_URL": client.url, "ROLLBOARD_TOKEN": home.token()}
    for target, kind, flags in ((run.name, "adapter", []), (f"{run.name}:trained", "merged", ["--merged"])):
        made = command_json(elsewhere, "export", target, "--to", kind, *flags, **remote)
        assert (made["status"], made["kind"], made["url"]) == ("ready", kind, None)
    assert len(hub.writes) == writes, "nothing is uploaded unless asked for"
    return elsewhere.path


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def wait_for(client, export):
    def state():
        (found,) = [each for each in client.exports(export.run_id) if each.name == export.name]
        return found.is_finished and found

    return wait_until(state)


def pid_of(export):
    return int(locks.read_holder_note(ExportFolder(Path(export.folder)).lock))


def parse_card(card):
    return MarkdownIt("commonmark").enable("table").parse(ModelCard(card).text)


def snippet_of(card):
    (snippet,) = [token.content for token in parse_card(card) if token.info == "python"]
    return snippet


def test_both_kinds_load_plainly_and_reply_as_the_run_did(client, run, exported, tiny_model):
    assert set(contents(exported / "adapter")) == ADAPTER_FILES
    assert set(contents(exported / "merged")) == MODEL_FILES
    base = AutoModelForCausalLM.from_pretrained(tiny_model)
    models = {
        "adapter": PeftModel.from_pretrained(
            AutoModelForCausalLM.from_pretrained(tiny_model), exported / "adapter"
        ),
        "merged": AutoModelForCausalLM.from_pretrained(exported / "merged"),
    }
    played = [client.episode(each.id) for each in client.episodes(run.id) if each.policy == "trained"]
    assert len(played) == 6
    for turn in (each.episode.turns[0] for each in played):
        logits = {}
        for kind, model in models.items():
            tokenizer = AutoTokenizer.from_pretrained(exported / kind)
            inputs = tokenizer.apply_chat_template(
                turn.prompt, add_generation_prompt=True, return_tensors="pt"
            )
            output = model.generate(**inputs, max_new_tokens=12, do_sample=False)
            reply = tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            is_cut = turn.reply.finish_reason == "complete_action"
            assert turn.reply.text and (reply[: len(turn.reply.text)] if is_cut else reply) == turn.reply.text
            logits[kind] = model(**inputs).logits
        torch.testing.assert_close(logits["merged"], logits["adapter"], atol=1e-3, rtol=0)
        assert (base(**inputs).logits - logits["merged"]).abs().max() > 0.1


def test_the_cards_snippets_run_and_agree(exported, monkeypatch, capsys):
    printed = []
    for kind in ("adapter", "merged"):
        monkeypatch.chdir(exported / kind)
        exec(snippet_of(Path("README.md").read_text()), {})
        printed.append(capsys.readouterr().out)
    assert printed[0].strip() and printed[0] == printed[1]


def test_the_snippet_suits_a_template_that_takes_no_system_message(
    hub, tiny_spec, tiny_model, tmp_path, monkeypatch
):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    template = base / "chat_template.jinja"
    template.write_text(refusal + template.read_text())
    short = {
        "model": str(base),
        "steps": 1,
        "warm_start": {"source": "none"},
        "evaluation": {"episodes": 1, "validate_every": 0},
    }
    own_home = Home(tmp_path / "home")
    with inline_runner(own_home) as runner:
        run = run_to_end(runner, overlay(tiny_spec, short))
    with runner_client(own_home) as client:
        export = wait_for(client, client.export(run.id, merged=True, hub="ada/strict"))
        system, user, *later = (
            client.episode(client.episodes(run.id, "train", 1)[0].id).episode.turns[0].prompt
        )
    monkeypatch.chdir(export.folder)
    card = Path("README.md").read_text()
    exec(snippet_of(card), {})
    joined = [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *later]
    uploaded = hub.repositories["ada/strict"].files["README.md"].decode()
    assert messages_of(card) == messages_of(uploaded) == joined


def test_the_card_holds_what_the_run_stored(client, hub, run, exported):
    text = (exported / "adapter/README.md").read_text()
    data = ModelCard(text).data
    assert (data.base_model, data.library_name) == (BASE, "peft") and "grpo" in data.tags
    assert ModelCard.load(exported / "merged/README.md").data.library_name == "transformers"
    assert f"revision `{next(iter(hub.repositories[BASE].commits))}`" in text
    assert f"after GRPO step {run.provenance['trained_step']}" in text and "task `bank`" in text
    assert "| `grpo.learning_rate` | `0.001` |" in text
    for each in client.compare([run.id]).policies:
        mark = " **(this checkpoint)**" if each.name == "trained" else ""
        scores = f"{formatting.percent(each.success_rate)} | {formatting.number(each.mean_reward)}"
        assert f"| `{each.name}`{mark} | {scores} | 6 | {each.invalid} | 0 |" in text
    assert (
        messages_of(text) == client.episode(client.episodes(run.id, "train", 1)[0].id).episode.turns[0].prompt
    )


def messages_of(card):
    found = {}
    exec("messages = " + snippet_of(card).partition("\nmessages = ")[2].partition("\ninputs = ")[0], found)
    return found["messages"]


@pytest.fixture
def facts(client, home, run):
    checkpoint = next(each for each in run.checkpoints if each.name == "checkpoint-2")
    censor = censor_for(run.spec, home, BASE)
    comparison = client.compare([run.id])
    return CardFacts(run, run.spec, checkpoint, "adapter", BASE, None, {}, comparison, None, censor)


def test_a_card_says_when_its_checkpoint_was_not_evaluated(facts):
    for card in (render_model_card(facts, None), render_model_card(replace(facts, comparison=None), None)):
        assert "This checkpoint was not evaluated" in card and "(this checkpoint)" not in card


def test_untrusted_text_stays_text_in_a_card(facts):
    markup = "x | `` ``` ![a](b.png) <img src=c> [d](e) '''\n```\n# Heading </think> and/or 1/2 \\"
    run = facts.run.model_copy(update={"task": markup, "alerts": [Alert(code="a", step=0, message=markup)]})
    comparison = facts.comparison.model_copy(deep=True)
    comparison.policies[0].name = markup
    prompt = [{"role": "user", "content": markup}]
    card = render_model_card(replace(facts, run=run, comparison=comparison, prompt=prompt), None)

    def shape(text):
        return [each.type for token in parse_card(text) for each in token.children or [token]]

    plain = facts.run.model_copy(update={"alerts": [Alert(code="a", step=0, message="b")]})
    assert shape(card) == shape(render_model_card(replace(facts, run=plain), None))
    assert messages_of(card) == prompt and f"a: {markup}\n" in [token.content for token in parse_card(card)]


def test_a_card_withholds_addresses_paths_and_secrets(facts, monkeypatch):
    monkeypatch.setenv("GATE", "open-sesame")
    monkeypatch.setenv("ROLLBOARD_TOKEN", "the runner's")
    url, home = "https://gpu7.corp.invalid/env", Home(Path("/srv/my data"))
    changes = {"task": url, "endpoint_token_variable": "GATE", "trl": {"hub_token": "hush", "epsilon": 0.3}}
    spec = facts.run.spec.model_copy(update=changes, deep=True)
    spec = spec.model_copy(update={"dataset": spec.dataset.model_copy(update={"source": "ada/pay.csv"})})
    leak = (
        f"At {url}, gpu7.corp.invalid, 192.0.2.7:8000 or db.lan.invalid:5432 with open-sesame, "
        f"hf_{'k' * 34}: "
        'File "/home/ada/task.py", /srv/my data/runs/x'
    )
    alerts = [Alert(code="unscored", step=1, message=leak)]
    run = facts.run.model_copy(update={"spec": spec, "task": url, "name": "gpu7-corp", "alerts": alerts})
    prompt, censor = [{"role": "user", "content": leak}], censor_for(spec, home, "/models/base")
    card = render_model_card(
        replace(facts, run=run, spec=spec, base=None, prompt=prompt, censor=censor), None
    )
    for private in ("gpu7", "192.0", "db.lan", "sesame", "hf_k", "ada/", "/srv", "data/runs", "hush"):
        assert private not in card
    assert "unscored: At [withheld], " in card and "`trl.epsilon` | `0.3`" in card
    assert ModelCard(card).data.base_model is None


def test_an_upload_is_private_and_complete(client, hub, run, exported):
    done = wait_for(client, client.export(run.id, merged=True, hub="ada/merged"))
    assert (done.status, done.url, done.public) == ("ready", f"{hub.url}/ada/merged", False), done.error
    repository, local = hub.repositories["ada/merged"], contents(exported / "merged")
    uploaded = dict(repository.files)
    assert repository.private and len(repository.commits) == 1
    assert 'source = "ada/merged"' in snippet_of(uploaded.pop("README.md").decode())
    assert uploaded == {name: content for name, content in local.items() if name != "README.md"}
    assert any(path.startswith("/storage/") and path.endswith("/2") for path in hub.writes), (
        "it went in parts"
    )

    mixed = wait_for(client, client.export(run.id, hub="ada/merged"))
    assert "another kind of model" in mixed.error and len(repository.commits) == 1


def test_a_public_repository_takes_only_a_public_upload(client, hub, run, exported, monkeypatch):
    hub.repositories["ada/open"], writes = Repository(private=False), len(hub.writes)
    refused = wait_for(client, client.export(run.id, hub="ada/open"))
    assert "is a public repository" in refused.error and len(hub.writes) == writes

    monkeypatch.delenv("HF_TOKEN")
    saved_login = Path(os.environ["HF_HOME"], "login")
    saved_login.write_text(TOKEN)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(saved_login))
    for name in ("ada/open", "ada/new"):
        assert wait_for(client, client.export(run.id, hub=name, public=True)).public
        assert set(hub.repositories[name].files) == ADAPTER_FILES and not hub.repositories[name].private


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("no token", "no usable Hub token"),
        ("wrong token", "refused the runner's token (401)"),
        ("other owner", "may not write to bob/agent (403)"),
        ("large file", "Storage limit reached"),
        ("unreachable", "could not be reached"),
    ],
)
def test_a_failed_upload_says_why_and_keeps_the_export(
    client, home, hub, run, exported, dead_url, monkeypatch, trouble, words
):
    monkeypatch.setenv("HF_TOKEN", {"no token": "", "wrong token": f"not-{TOKEN}"}.get(trouble, TOKEN))
    monkeypatch.setattr(constants, "ENDPOINT", dead_url if trouble == "unreachable" else hub.url)
    monkeypatch.setattr(hub, "refuse_large_files", trouble == "large file")
    done = wait_for(
        client, client.export(run.id, hub="bob/agent" if trouble == "other owner" else "ada/agent")
    )
    assert (done.status, done.url) == ("failed", None) and words in done.error
    assert contents(done.folder) == contents(exported / "adapter")
    assert TOKEN not in done.error
    assert client.export(run.id).status == "ready"


@pytest.mark.usefixtures("real_processes")
def test_the_command_still_fetches_the_files_when_the_upload_fails(client, home, run, exported, tmp_path):
    result = command(home, "export", run.id, "--hub", "bob/agent", "--to", tmp_path, ROLLBOARD_URL=client.url)
    assert result.returncode == 1 and "(403)" in result.stderr and "Traceback" not in result.stderr
    assert contents(tmp_path) == contents(exported / "adapter")
    kept = b"".join(read_files(home.path).values())
    assert b"Traceback" in kept and TOKEN.encode() not in kept and TOKEN not in result.stderr


def test_a_local_base_is_uploaded_only_merged_and_unnamed(client, home, hub, local_run):
    with pytest.raises(BadInput, match="--merged"):
        client.export(local_run.id, hub="ada/local")
    done = wait_for(client, client.export(local_run.id, "checkpoint-1", merged=True, hub="ada/local"))
    assert done.status == "ready", done.error
    files = hub.repositories["ada/local"].files
    assert set(files) == MODEL_FILES and ModelCard(files["README.md"].decode()).data.base_model is None
    for name, content in files.items():
        assert str(home.path.parent).encode() not in content and b"private base" not in content, name


@pytest.mark.slow
@pytest.mark.usefixtures("real_processes")
def test_a_process_of_its_own_merges_the_same_weights_and_uploads_them(client, hub, run, exported):
    shutil.rmtree(client.export(run.id, merged=True).folder)
    started = client.export(run.id, merged=True, hub="ada/detached")
    assert started.status == "building" and wait_for(client, started).status == "ready"
    weights = hub.repositories["ada/detached"].files["model.safetensors"]
    assert weights == (exported / "merged/model.safetensors").read_bytes()


def test_a_full_model_exports_as_such_without_its_training_state(client, home, local_run, tiny_model):
    folder = shutil.copytree(tiny_model, home.run_folder(local_run.id).checkpoints / "whole")
    for name in ("optimizer.pt", "training_args.bin", "trainer_state.json", "rng_state.pth"):
        (folder / name).write_text("{}")
    with closing(open_database(home)) as database, database.writing() as connection:
        number = runs.by_id(connection, local_run.id)["number"]
        runs.put_checkpoint(connection, number, name="whole", step=1, path="checkpoints/whole")
    done = wait_for(client, client.export(local_run.id, "whole", merged=True))
    assert (done.kind, done.error) == ("model", None) and set(contents(done.folder)) == MODEL_FILES
    copy, original = map(AutoModelForCausalLM.from_pretrained, (done.folder, tiny_model))
    assert torch.equal(copy(torch.arange(9)[None]).logits, original(torch.arange(9)[None]).logits)

    Path(done.folder, "model.safetensors").unlink()
    gone = wait_for(client, done)
    assert gone.files == [] and "changed or removed" in gone.error


def test_a_merge_that_would_change_the_logits_is_refused(home, tmp_path):
    """The output layer is adapted, and shares its weights with the embeddings."""
    base = save_tiny_model(tmp_path / "tied", tie_word_embeddings=True)
    config = LoraConfig(target_modules=["lm_head"], init_lora_weights=False, task_type="CAUSAL_LM")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    adapted.save_pretrained(tmp_path / "saved", save_embedding_layers=False)
    places = {"checkpoint": tmp_path / "saved", "base": str(base), "merge_lock": home.merge_lock}
    with pytest.raises(RollboardError, match="Export the adapter instead"):
        write_export(ExportOrder(revision=None, cards=[BLANK_CARD], **places), "merged", tmp_path)


def test_a_base_with_tied_embeddings_is_merged(home, tmp_path):
    base = save_tiny_model(tmp_path / "tied", tie_word_embeddings=True)
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    adapted.save_pretrained(tmp_path / "saved", save_embedding_layers=False)
    places = {"checkpoint": tmp_path / "saved", "base": str(base), "merge_lock": home.merge_lock}
    folder = write_export(ExportOrder(revision=None, cards=[BLANK_CARD], **places), "merged", tmp_path)
    probe, merged = torch.arange(8)[None], AutoModelForCausalLM.from_pretrained(folder)
    torch.testing.assert_close(merged(probe).logits, adapted(probe).logits, atol=1e-3, rtol=0)


def test_a_damaged_checkpoint_or_a_lost_base_is_named(home, local_run, tmp_path):
    checkpoint = shutil.copytree(home.run_folder(local_run.id).checkpoints / "trained", tmp_path / "saved")
    places = {"checkpoint": checkpoint, "base": str(tmp_path / "gone"), "merge_lock": home.merge_lock}
    order = ExportOrder(revision=None, cards=[BLANK_CARD], **places)
    with pytest.raises(RollboardError, match=r"needs the base model .*gone"):
        write_export(order, "merged", tmp_path / "first")
    os.truncate(checkpoint / "adapter_model.safetensors", 10_000)
    with pytest.raises(RollboardError, match=r"adapter_model\.safetensors is damaged"):
        write_export(order, "adapter", tmp_path / "second")


@pytest.mark.usefixtures("real_processes")
def test_a_killed_export_fails_and_leaves_no_folder(client, home, local_run):
    with locks.try_acquire(home.merge_lock):  # So that it cannot finish first.
        started = client.export(local_run.id, "warm-start", merged=True)
        pid = pid_of(started)
        assert client.export(local_run.id, "warm-start", merged=True) == started and pid_of(started) == pid
        os.kill(pid, signal.SIGKILL)
    done = wait_for(client, started)
    assert done.status == "failed" and "killed" in done.error and not Path(done.folder).exists()


@pytest.mark.usefixtures("real_processes")
def test_two_clicks_start_one_upload_which_outlives_its_runner(client, home, hub, run, exported):
    hub.may_commit.clear()
    with runner_client(home) as first, ThreadPoolExecutor() as pool:
        started = list(pool.map(lambda _: first.export(run.id, hub="ada/once"), range(4)))
        with pytest.raises(BadInput, match="still uploading"):
            first.export(run.id, hub="ada/other")
    assert [each.status for each in started] == ["uploading"] * 4
    hub.may_commit.set()
    assert wait_for(client, started[0]).status == "ready" and len(hub.repositories["ada/once"].commits) == 1


def test_a_download_overwrites_nothing_and_is_complete_or_absent(client, run, exported, tmp_path):
    export = client.export(run.id)
    (tmp_path / "notes.txt").write_text("mine")
    for taken, words in ((tmp_path, "not empty"), (tmp_path / "notes.txt", "Not a directory")):
        with pytest.raises(BadInput, match=words):
            client.download_export(export, taken)
    for last in (ExportFile(name="absent", size=1), ExportFile(name="README.md", size=1)):
        with pytest.raises(RollboardError, match="Export again"):
            client.download_export(
                export.model_copy(update={"files": [*export.files, last]}), tmp_path / "new"
            )
    assert contents(tmp_path) == {"notes.txt": b"mine"}
    with pytest.raises(ValueError, match="pattern"):
        ExportFile(name="../notes.txt", size=1)


def test_only_an_exports_own_files_are_served(client, home, run, exported):
    headers = {"Authorization": f"Bearer {home.token()}"}
    with httpx.Client(base_url=f"{client.url}/api/runs/{run.id}/exports", trust_env=False) as http:
        assert http.get("/trained-adapter/README.md").status_code == 401
        assert http.get("/trained-adapter/README.md", headers=headers).status_code == 200
        for path in ("/%2E%2E/job.log", "/trained-adapter/..%2F..%2Fjob.log", "/.trained-adapter/export.log"):
            assert http.get(path, headers=headers).status_code == 404, path
        refused = http.post(str(http.base_url).rstrip("/"), json={"token": TOKEN}, headers=headers)
        assert refused.status_code == 422 and TOKEN not in refused.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"checkpoint": "../trained"}, "Choose from: .*:warm-start"),
        ({"public": True}, "applies to an upload"),
        *(({"hub": name}, "OWNER/NAME") for name in ("", "agent", "a/b/c", "a/b--c", "a/b.git", "a/b\n")),
    ],
)
def test_bad_requests_are_refused(client, local_run, options, words):
    with pytest.raises(BadInput, match=words):
        client.export(local_run.id, **options)


def test_the_page_offers_a_small_export_and_names_the_command_for_a_large_one(
    client, home, run, exported, monkeypatch
):
    monkeypatch.setenv("ROLLBOARD_HOME", str(home.path))
    monkeypatch.setenv("ROLLBOARD_URL", client.url)
    monkeypatch.setattr(export_page, "MAX_DOWNLOAD_BYTES", client.export(run.id).size)
    script = f"from rollboard.pages.runs import export\nexport.show(export.client().run({run.id!r}))"
    page = AppTest.from_string(script, default_timeout=60).run()
    offered = [each.key for each in page.get("download_button") if each.key]
    assert not page.exception and offered == [f"download-{run.id}-trained-adapter"]
    assert "too large" in page.caption[0].value
    assert page.code[1].value.startswith(f"rollboard export {run.id}:trained --merged --to ")
