"""The routes of the playground and the token view. Like all under /api/inspector, they are not public."""

from fastapi import APIRouter

from rollboard.backend.schemas.playground import Chat, ChatMessage, ChatStart
from rollboard.backend.schemas.tokens import ActionOdds, FollowRequest, TokensRequest, TokenView
from rollboard.backend.server.api.routes import RunnerDep

router = APIRouter(prefix="/inspector", include_in_schema=False)


@router.post("/chats")
def start_chat(runner: RunnerDep, request: ChatStart) -> Chat:
    return runner.playground.start(request)


@router.get("/chats/{chat}")
def read_chat(runner: RunnerDep, chat: str) -> Chat:
    return runner.playground.chat(chat)


@router.post("/chats/{chat}/messages")
def send(runner: RunnerDep, chat: str, request: ChatMessage) -> Chat:
    return runner.playground.send(chat, request.message)


@router.post("/chats/{chat}/stop")
def stop(runner: RunnerDep, chat: str) -> None:
    runner.playground.stop(chat)


@router.post("/chats/{chat}/save")
def save(runner: RunnerDep, chat: str) -> list[int]:
    return runner.playground.save(chat)


@router.post("/tokens")
def tokens(runner: RunnerDep, request: TokensRequest) -> TokenView:
    return runner.playground.tokens(request)


@router.post("/follow")
def follow(runner: RunnerDep, request: FollowRequest) -> ActionOdds:
    return runner.playground.follow(request)
