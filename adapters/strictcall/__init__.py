"""Schema-valid tool calls and typed results from local llama.cpp models.

Only the names in `__all__` are public. Submodules are private and may change in any release.
"""

import logging
import sys

from strictcall import _pickles
from strictcall.chat.dialect import Dialect
from strictcall.documents.document import Document
from strictcall.documents.images import image_part
from strictcall.documents.reading import read_document
from strictcall.errors import (
    ArgumentWarning,
    ConflictError,
    ConflictWarning,
    ContextOverflowError,
    ExtractionWarning,
    GenerationError,
    GrammarError,
    InvalidRequestError,
    InvalidResultError,
    ModelClosedError,
    ModelLoadError,
    ModelNotFoundError,
    RepetitionError,
    RequestTimeoutError,
    SchemaError,
    ShortenedWarning,
    StrictCallError,
    TemplateError,
    TruncatedError,
)
from strictcall.evaluation.api import evaluate
from strictcall.evaluation.report import Report
from strictcall.example_files import read_pairs
from strictcall.extraction.api import extract
from strictcall.generator import Generator
from strictcall.messages import Conflict
from strictcall.model import Model
from strictcall.models.starter import starter_model
from strictcall.options.loading import LoadSettings
from strictcall.options.request import RequestOptions
from strictcall.outputs.segments import Hole, Segments
from strictcall.outputs.types import Choice, Grammar, JsonSchema, Regex
from strictcall.remote import RemoteModel
from strictcall.result import Result
from strictcall.schema import Quote

__version__ = "0.3.0"
__all__ = [
    "ArgumentWarning",
    "Choice",
    "Conflict",
    "ConflictError",
    "ConflictWarning",
    "ContextOverflowError",
    "Dialect",
    "Document",
    "ExtractionWarning",
    "GenerationError",
    "Generator",
    "Grammar",
    "GrammarError",
    "Hole",
    "InvalidRequestError",
    "InvalidResultError",
    "JsonSchema",
    "LoadSettings",
    "Model",
    "ModelClosedError",
    "ModelLoadError",
    "ModelNotFoundError",
    "Quote",
    "Regex",
    "RemoteModel",
    "RepetitionError",
    "Report",
    "RequestOptions",
    "RequestTimeoutError",
    "Result",
    "SchemaError",
    "Segments",
    "ShortenedWarning",
    "StrictCallError",
    "TemplateError",
    "TruncatedError",
    "evaluate",
    "extract",
    "image_part",
    "read_document",
    "read_pairs",
    "starter_model",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
_pickles.install(sys.modules[__name__])
