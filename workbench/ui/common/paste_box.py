"""One box for a command, a deployment file or a start-up log, typed or uploaded.

It puts what it reads into the shared choices. Any page can ask for what is loaded.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from workbench.api import deployments, startups
from workbench.api.deployments import Deployment
from workbench.api.finding_out import same_model
from workbench.api.memory import Gpu, Setup, gpu_names, load_model
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import FLAGS, VllmFlags, option
from workbench.core.text import decoded
from workbench.core.words import listed
from workbench.ui.common import access, state, uploads
from workbench.ui.common.text import plain

# Pages look for this key before they load this module.
LOADED = "pasted_result"
_ROUND = "paste_round"


@dataclass
class PastedLog:
    text: str
    name: str
    gpu: Gpu | None  # as the log shows it, or as the user has answered
    gpu_is_logged: bool
    stored_id: str | None = None


@dataclass
class _Loaded:
    typed: str
    upload: UploadedFile | None
    encoding: str | None = None  # as the user names it
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    servers: list[Deployment] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # that it names, as the user gave them
    chosen: int | None = None
    given: dict[str, Any] = field(default_factory=dict)  # the flags that it leaves unknown
    log: PastedLog | None = None
    model: str | None = None  # None where the user has to choose one for it

    @property
    def server(self) -> Deployment | None:
        return None if self.chosen is None else self.servers[self.chosen]

    @property
    def settled(self) -> Deployment | None:
        """The server, once no question about its flags is open. No default stands in for one."""
        server = self.server
        if not server or server.missing_config or server.unset.keys() - {"model", *self.given}:
            return None
        return server


def loaded_deployment() -> Deployment | None:
    loaded = _current()
    return loaded.settled if loaded else None


def deployment_of(model: str) -> Deployment | None:
    """The loaded deployment if it serves this model, even while another model is chosen."""
    loaded = _loaded()
    return loaded.settled if loaded and same_model(loaded.model, model) else None


def with_own_arguments(setup: Setup) -> Setup:
    """The set-up, whose command then keeps the loaded deployment's other flags."""
    return deployments.with_arguments(setup, loaded_deployment())


def loaded_log() -> PastedLog | None:
    return loaded.log if (loaded := _current()) else None


def form() -> None:
    # New keys empty both fields once they have been read, so neither hides the next input.
    turn = st.session_state.get(_ROUND, 0)
    with st.form("paste", border=False):
        st.text_area(
            "Command, deployment file or log",
            key=f"pasted_text_{turn}",
            placeholder="vllm serve Qwen/Qwen3-8B --max-model-len 32768",
            help="A `vllm serve` or `docker run` line, a script, a Compose file, a Kubernetes "
            "manifest, Helm values, a unit file, vLLM's `--config` file, Python that calls "
            "`LLM(...)`, or any part of a start-up log. Nothing is run.",
        )
        st.file_uploader("Or a file", key=f"pasted_file_{turn}")
        st.form_submit_button("Read it", on_click=_submit, args=[turn])


def summary() -> None:
    """How the input was read. A log's review is left to the page."""
    if not (loaded := _loaded()):
        return
    if not _current():
        _set_aside(loaded)
        return
    if loaded.error:
        st.error(plain(loaded.error), icon=":material/error:")
    if loaded.servers:
        _deployment(loaded)
    for note in loaded.notes:
        st.warning(plain(note), icon=":material/warning:")
    if loaded.upload and (loaded.notes or loaded.error or loaded.encoding):
        encoding = uploads.encoding_field(loaded.upload)
        if encoding != loaded.encoding:
            _read(_Loaded("", loaded.upload, encoding))
            st.rerun()


def dismiss_button() -> None:
    st.button("Dismiss", on_click=lambda: st.session_state.pop(LOADED, None))


def put_log(review: startups.Review) -> None:
    """Make the log's set-up the chosen one."""
    startup = review.startup
    flags = review.setup.flags if review.setup else startup.flags
    _put(flags, _logged_model(review), startup.vllm_version, review.gpu, startup.gpu_memory_gib)


def _logged_model(review: startups.Review) -> str | None:
    named = review.startup.model
    return startups.findable_name(named) if named and not review.model_assumed else None


def put_gpu(gpu: Gpu) -> None:
    state.change_setup(**_gpu_choices(gpu))


def _put(
    flags: VllmFlags,
    model: str | None,
    version: str | None,
    gpu: Gpu | None,
    memory_gib: float | None = None,
) -> None:
    """What the input leaves unsaid stays as it was chosen."""
    said = {key: text for key, text in {"model": model, "vllm_version": version}.items() if text}
    state.change_setup(flags, anew=True, **said, **(_gpu_choices(gpu, memory_gib) if gpu else {}))


def _gpu_choices(gpu: Gpu, memory_gib: float | None = None) -> dict[str, Any]:
    own_gib = None if gpu.name in gpu_names() else gpu.memory_gib
    return {"gpu": gpu.name, "gpu_memory_gib": memory_gib or own_gib}


def _current() -> _Loaded | None:
    """What is loaded, unless it is about another model than the one chosen now."""
    loaded, chosen = _loaded(), state.get("model", state.DEFAULT_MODEL)
    return None if loaded and loaded.model and not same_model(loaded.model, chosen) else loaded


def _set_aside(loaded: _Loaded) -> None:
    name = loaded.log.name if loaded.log else loaded.servers[0].file_name
    said = f"Another model is chosen, so {name}, which is about {loaded.model}, is set aside."
    st.markdown(plain(said))
    if loaded.log:
        st.button("Go back to the log's set-up", on_click=_back_to_log, args=[loaded.log])
    else:
        st.button("Go back to its set-up", on_click=_put_deployment, args=[loaded])


def _back_to_log(log: PastedLog) -> None:
    put_log(startups.review_log(log.text, log.gpu))


def _loaded() -> _Loaded | None:
    loaded: _Loaded | None = st.session_state.get(LOADED)
    return loaded


def _submit(turn: int) -> None:
    # Its first line keeps its place and its indentation, for the diff's sake.
    typed = st.session_state[f"pasted_text_{turn}"].rstrip()
    upload, before = st.session_state[f"pasted_file_{turn}"], _loaded()
    # An input that was refused is still in its field, and gives way to a new one.
    refused = before.upload if before and before.error else None
    if typed and upload and refused and refused.file_id == upload.file_id:
        upload = None
    loaded = _Loaded("" if upload else typed, upload)
    if upload and typed and not (before and before.typed == typed):
        loaded.notes.append(f"{upload.name} was read, and the text in the box was not.")
    if _read(loaded):
        st.session_state.update({_ROUND: turn + 1, "paste_open": False})


def _read(loaded: _Loaded) -> bool:
    st.session_state[LOADED] = loaded
    text, upload = loaded.typed, loaded.upload
    try:
        if upload:
            with uploads.fields_offered("encoding"):
                content = decoded(
                    upload.getvalue(), upload.name, lossy=True, encoding=loaded.encoding
                )
            text = content.text
            loaded.notes += content.notes
        if not text.strip():
            raise InputError(
                f"{upload.name} is empty." if upload else "Paste some text, or choose a file."
            )
        if startups.is_log(text):
            _take_log(loaded, text, upload.name if upload else "pasted log")
        else:
            _take_deployment(loaded)
    except WorkbenchError as problem:
        loaded.error = str(problem)
    return loaded.error is None


def _take_log(loaded: _Loaded, text: str, name: str) -> None:
    review = startups.review_log(text)
    put_log(review)
    log = PastedLog(text, name, review.gpu, gpu_is_logged=review.gpu is not None)
    # Without its GPU a log teaches nothing about overhead, so the user is asked for it first.
    if review.gpu and not access.read_only():
        _, log.stored_id = startups.save_review(review, name)
    loaded.log, loaded.model = log, _if_it_loads(_logged_model(review))


def _take_deployment(loaded: _Loaded) -> None:
    upload, beside = loaded.upload, deployments.given_files(loaded.files)
    saved, name = (upload.getvalue(), upload.name) if upload else (loaded.typed, deployments.PASTED)
    found = deployments.read_deployments(saved, name, beside, loaded.encoding)
    if one := deployments.as_one(found):
        loaded.servers, loaded.chosen = [one], 0
    else:
        same_servers = len(found) == len(loaded.servers)
        loaded.servers, loaded.chosen = found, loaded.chosen if same_servers else None
    _put_deployment(loaded)


def _put_deployment(loaded: _Loaded) -> None:
    if deployment := loaded.settled:
        model, flags = deployments.model_of(deployment), replace(deployment.flags, **loaded.given)
        _put(flags, model, deployment.vllm_version, deployments.gpu_of(deployment))
        loaded.model = _if_it_loads(model)


def _if_it_loads(model: str | None) -> str | None:
    try:
        return model if model and load_model(model, local_files=False) else None
    except WorkbenchError:
        return None


def _deployment(loaded: _Loaded) -> None:
    name, deployment = loaded.servers[0].file_name, loaded.server
    if len(loaded.servers) > 1:
        _ask_which(loaded)
    if deployment and loaded.settled:
        said = [f"The settings were filled in from {name}."]
        named = {
            "model": deployment.model,
            "GPU": deployments.gpu_of(deployment),
            "vLLM release": deployment.vllm_version,
        }
        if missing := [name for name, value in named.items() if not value]:
            said.append(f"Check the {listed(missing)}, which could not be told from it.")
        st.markdown(plain(" ".join(said)))
    else:
        waits = f"Nothing is filled in from {name} until this is answered."
        st.markdown(plain(f"{waits} The page below is still about the earlier set-up."))
    if not deployment:
        return
    for note in deployment.notes:
        if note.values.get("setting") not in loaded.given:
            (st.caption if note.severity == "info" else st.warning)(plain(note.text))
    for missing_file in deployment.missing_files:
        _ask_for_file(loaded, missing_file)
    if not deployment.missing_config:
        for setting in (each for each in deployment.unset if each != "model"):
            _ask_for_flag(loaded, setting)


def _ask_which(loaded: _Loaded) -> None:
    def choose() -> None:
        loaded.chosen, loaded.given, loaded.model = st.session_state["pasted_server"], {}, None
        _put_deployment(loaded)

    st.session_state["pasted_server"] = loaded.chosen
    titles = [f"{each.name} ({each.model or 'no model named'})" for each in loaded.servers]
    st.selectbox(
        f"It starts {len(titles)} servers. Which one?",
        range(len(titles)),
        index=None,
        format_func=titles.__getitem__,
        key="pasted_server",
        on_change=choose,
    )


def _ask_for_file(loaded: _Loaded, name: str) -> None:
    key = f"pasted_beside_{st.session_state.get(_ROUND, 0)}_{name}"

    def take() -> None:
        if upload := st.session_state[key]:
            loaded.files[name], loaded.error = upload.getvalue(), None
            try:
                _take_deployment(loaded)
            except WorkbenchError as problem:
                loaded.error = str(problem)
                del loaded.files[name]

    st.file_uploader(plain(f"Give {name}"), key=key, on_change=take)


def _ask_for_flag(loaded: _Loaded, setting: str) -> None:
    key = f"pasted_flag_{setting}"

    def take() -> None:
        try:
            given = VllmFlags.from_mapping({setting: st.session_state[key].strip()}).given()
        except InputError as problem:
            loaded.error = str(problem)
        else:
            loaded.given, loaded.error = loaded.given | given, None
            _put_deployment(loaded)

    st.session_state[key] = str(loaded.given.get(setting, ""))
    st.text_input(
        plain(f"Value of {option(setting)}"), key=key, on_change=take, help=FLAGS[setting]["help"]
    )
