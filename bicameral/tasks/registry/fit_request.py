"""Refuses a fit that cannot work, before it becomes a job. It needs no running model."""

import sqlalchemy as sa

from bicameral.config.server import Config
from bicameral.errors import BadRequest
from bicameral.schemas.settings import FitRequest
from bicameral.tasks.catalog import default_model
from bicameral.tasks.registry.saved_jobs import SavedFit
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.stages.defaults import stage_models, teacher_stages
from bicameral.tasks.store import log_queries, row_queries, text_queries
from bicameral.tasks.store.queries import StoredTask


def checked_fit(
    db: sa.Connection, config: Config, task: StoredTask, request: FitRequest
) -> SavedFit:
    settings = task.settings
    request.check_for(settings)
    if (request.features == "encoder" or settings.is_multilabel) and config.encoder is None:
        raise BadRequest("the server's config has no encoder", "features")
    if request.features == "model" and not config.models:
        raise BadRequest("the server's config has no language model", "features")
    if settings.encoder:
        config.find_encoder(settings.encoder)
    counts = row_queries.label_counts(db, task.id)[task.id]
    if len(Labels(settings, counts).options) < 2:
        problem = f"a {settings.kind} needs two; set them, or add rows with two labels"
        raise BadRequest(problem, "options")
    texts = text_queries.count(db, task.id) + log_queries.count(db, task)
    if request.use_model_labels and not (settings.log or texts):
        raise BadRequest("needs the task's log or its pool, which hold them", "use_model_labels")
    model = default_model(config, settings.model)
    if isinstance(request.stages, list):
        stage_models(config, model, request.stages)
    if request.teacher:
        teacher_stages(config, model, request.teacher)
        if not texts:
            raise BadRequest("has nothing to label; add texts to the task's pool", "teacher")
    return SavedFit(request=request, settings=settings, rows=sum(counts.values()) + texts)
