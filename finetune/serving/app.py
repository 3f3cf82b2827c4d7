"""The routes. They read their own bodies, so that a large one is refused before it has arrived."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema

from finetune.data.types import Example
from finetune.models.base import Model
from finetune.registry import CLASS_TASKS
from finetune.serving.access import Access
from finetune.serving.answers import Answer, answer_batch, require_shape, takes_pairs
from finetune.serving.batcher import Batcher
from finetune.serving.errors import HttpError
from finetune.serving.gate import AccessMiddleware, read_body
from finetune.serving.hugging_face import HubTask, choose_task, elements, hub_tasks
from finetune.serving.monitoring import Metrics
from finetune.serving.page import render_page
from finetune.serving.schemas import (
    Abstained,
    ClassScore,
    Entity,
    Error,
    Health,
    InferenceRequest,
    Inputs,
    Parameters,
    PredictRequest,
    Record,
    parse,
)

AsRecord = Callable[[Answer, int | None], dict[str, Any]]  # with the number of classes to list
_SCHEMAS = "#/components/schemas/"
_CLASSES = list[list[ClassScore | Abstained]]
_ENTITIES = list[Entity | Abstained] | list[list[Entity | Abstained]]
_ERRORS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "A server with no token was called by another name, or from another site.",
    413: "The request is too large.",
    422: "The request does not suit the model.",
    429: "The queue is full.",
    500: "The model failed on this request.",
}


class Service:
    def __init__(self, model: Model, below: float | None, as_record: AsRecord) -> None:
        self.model, self._below, self._as_record = model, below, as_record
        self.metrics, self.batcher = Metrics(), Batcher(self._answer_batch)
        self.metrics.queued.set_function(lambda: self.batcher.queued)

    async def predict(self, request: Request) -> Response:
        """The records of `finetune predict`: one for one input, and a list for a list."""
        body = parse(PredictRequest, await read_body(request))
        top_k = body.parameters.top_k if body.parameters else None
        if top_k and self.model.task not in CLASS_TASKS:
            raise HttpError(422, "top_k ranks classes, and this model has none. Leave it out.")
        records = [self._as_record(answer, top_k) for answer in await self._answers(request, body)]
        return JSONResponse(records if isinstance(body.inputs, list) else records[0])

    async def infer(self, request: Request) -> Response:
        """The Hugging Face inference protocol. A joint model gives its slots, unless a parameter asks for classes."""
        return await self._infer(request, None)

    async def text_classification(self, request: Request) -> Response:
        """For each text a list of classes, in which the model's answer comes first."""
        return await self._infer(request, "text-classification")

    async def token_classification(self, request: Request) -> Response:
        """The spans of a text, or a list of them for each of several."""
        return await self._infer(request, "token-classification")

    async def health(self) -> Health:
        return {"status": "ok"}

    async def prometheus(self) -> Response:
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _infer(self, request: Request, route: HubTask | None) -> Response:
        body = parse(InferenceRequest, await read_body(request))
        parameters = body.parameters or Parameters.model_validate({})
        task = choose_task(self.model, route, parameters)
        answers = await self._answers(request, body)
        lists = [elements(self.model, task, answer.prediction, parameters) for answer in answers]
        # The protocol nests the classes of a lone text, but not its spans.
        return JSONResponse(lists if task == "text-classification" or isinstance(body.inputs, list) else lists[0])

    async def _answers(self, request: Request, body: Inputs) -> list[Answer]:
        examples = body.examples()
        require_shape(self.model, examples)
        gone = asyncio.ensure_future(request.receive())  # after the body, the only message is a disconnect
        try:
            return await self.batcher.answer(examples, gone)
        finally:
            gone.cancel()

    def _answer_batch(self, examples: list[Example]) -> list[Answer]:
        answers = answer_batch(self.model, self._below, examples)
        self.metrics.count_batch(answers)
        return answers


def create_app(service: Service, access: Access) -> FastAPI:
    app = FastAPI(
        title="finetune",
        version="1",
        docs_url=None,  # these two pages load scripts from other sites
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would export paths and errors' messages
    )
    page, policy = render_page(takes_pairs(service.model), needs_token=access.token is not None)

    async def try_it() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    def add_post(path: str, endpoint: Callable[..., Any], body: type[Inputs], response: Any) -> None:
        content = {"application/json": {"schema": {"$ref": _SCHEMAS + body.__name__}}}
        app.post(
            path,
            response_model=response,
            responses={status: {"model": Error, "description": about} for status, about in _ERRORS.items()},
            openapi_extra={"requestBody": {"required": True, "content": content}},
        )(endpoint)

    add_post("/", service.infer, InferenceRequest, _CLASSES | _ENTITIES)
    add_post("/predict", service.predict, PredictRequest, Record | list[Record])
    if "text-classification" in hub_tasks(service.model):
        add_post("/text-classification", service.text_classification, InferenceRequest, _CLASSES)
    if "token-classification" in hub_tasks(service.model):
        add_post("/token-classification", service.token_classification, InferenceRequest, _ENTITIES)
    app.get("/", include_in_schema=False)(try_it)
    app.get("/health")(service.health)
    app.get("/metrics", response_class=PlainTextResponse)(service.prometheus)
    described = _complete_openapi(app.openapi(), access)
    app.add_middleware(
        AccessMiddleware, access=access, metrics=service.metrics, routes={*described["paths"], "/openapi.json"}
    )
    return app


def _complete_openapi(described: dict[str, Any], access: Access) -> dict[str, Any]:
    """FastAPI sees neither the bodies nor the token. It serves the dict that is changed here."""
    _, bodies = models_json_schema(
        [(InferenceRequest, "validation"), (PredictRequest, "validation")], ref_template=_SCHEMAS + "{model}"
    )
    described["components"]["schemas"] |= bodies["$defs"]
    if access.token:
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"] = [{"token": []}]
        described["paths"]["/health"]["get"]["security"] = []
    return described
