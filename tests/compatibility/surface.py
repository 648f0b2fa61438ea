"""What programs rely on, as lines of `subject :: fact` that a release pins."""

import inspect
from datetime import UTC, datetime
from enum import Enum

import typer
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import geoblob
from geoblob.cli import commands
from geoblob.host.switchboard import app_for
from geoblob.offline.adopt import AdoptReport
from geoblob.offline.backup import Backup
from geoblob.offline.check import Finding
from shared.settings import Settings
from shared.web.metrics import StatusCollector, Traffic
from shared.wire.errors import STATUS_OF_CODE
from shared.wire.failures import Cause
from shared.wire.status import PrimaryCounts, PrimaryStatus, Role, SecondaryCounts, SecondaryStatus, SiteProblem


def breaks(pinned, current):
    """A fact may not go, and a subject that was released may not come to require more."""
    subjects = {line.partition(" :: ")[0] for line in pinned}
    demands = {line for line in current - pinned if line.partition(" :: requires ")[0] in subjects}
    gone = {line for line in pinned - current if " :: requires " not in line}
    return sorted([*(f"gone: {line}" for line in gone), *(f"new: {line}" for line in demands)])


def api():
    yield from (f"error :: {code} is {status}" for code, status in STATUS_OF_CODE.items())
    yield from (f"failure :: {cause}" for cause in Cause)
    for role in Role:
        document = app_for(role, Settings(database_url="postgresql://unused")).openapi()
        yield from facts_of_document(role, document)


def facts_of_document(role, document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from (f"{role} {method.upper()} {path} :: {fact}" for fact in _operation(operation))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"{name} :: value {value}" for value in schema.get("enum", ()))
        yield from (f"{name} :: has {field}: {_type(of)}" for field, of in schema.get("properties", {}).items())
        if _is_sent(document, name):
            yield from (f"{name} :: requires {field}" for field in schema.get("required", ()))


def _operation(operation):
    for parameter in operation.get("parameters", ()):
        yield f"takes {parameter['in']} {parameter['name']}: {_type(parameter['schema'])}"
        yield from [f"requires {parameter['name']}"] * parameter.get("required", False)
    body = operation.get("requestBody", {})
    yield from (f"takes {media}: {_type(content['schema'])}" for media, content in body.get("content", {}).items())
    yield from ["requires a body"] * body.get("required", False)
    for status, answer in operation["responses"].items():
        if status < "400":
            yield f"answers {status}"
            for media, content in answer.get("content", {}).items():
                yield f"answers {status} {media}: {_type(content.get('schema', {}))}"


def _is_sent(document, name):
    bodies = [each.get("requestBody") for operations in document["paths"].values() for each in operations.values()]
    return f"/schemas/{name}'" in str(bodies)


def _type(schema):
    default = f" = {schema['default']}" if "default" in schema else ""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2] + default
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type, choices)) + default
    parts = [schema.get("items"), *schema.get("prefixItems", ()), schema.get("additionalProperties")]
    inner = ", ".join(_type(part) for part in parts if isinstance(part, dict))
    return schema.get("type", "any") + (f"[{inner}]" if inner else "") + default


def command_line():
    yield from (f"variable :: GEOBLOB_{name.upper()}" for name in Settings.model_fields)
    yield from _command("geoblob", typer.main.get_command(commands.app_for()))
    for model in (AdoptReport, Backup, Finding):
        yield from (f"JSON of {model.__name__} :: has {field}" for field in model.model_fields)


def _command(name, command):
    yield f"{name} :: exists"
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for place, argument in enumerate(arguments, 1):
        yield f"{name} :: takes argument {place}"
        yield from [f"{name} :: requires argument {place}"] * argument.required
    for option in (parameter for parameter in command.params if parameter not in arguments):
        kind = "flag" if option.is_flag else "values" if option.multiple else "value"
        yield from (f"{name} :: takes {flag} as {kind}" for flag in option.opts)
        yield from [f"{name} :: requires {option.opts[0]}"] * option.required
        yield from [f"{name} :: reads {option.envvar}"] * bool(option.envvar)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


def python():
    for name in geoblob.__all__:
        yield f"geoblob :: exports {name}"
        if not inspect.isclass(exported := getattr(geoblob, name)):
            continue
        if issubclass(exported, BaseModel):
            yield from (f"{name} :: has {field}" for field in (*exported.model_fields, *exported.model_computed_fields))
        elif issubclass(exported, Enum):
            yield from (f"{name} :: has {member.name} = {member.value}" for member in exported)
        else:
            for method, function in inspect.getmembers(exported, inspect.isfunction):
                if not method.startswith("_") or method.endswith("__"):
                    yield from (f"{name}.{method} :: {fact}" for fact in facts_of_function(function))


def facts_of_function(function):
    yield "exists"
    for place, parameter in enumerate(list(inspect.signature(function).parameters.values())[1:], 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"takes any {parameter.kind.description}"
            continue
        yield f"takes {parameter.name}"
        yield from [f"takes {parameter.name} at {place}"] * (parameter.kind != parameter.KEYWORD_ONLY)
        if parameter.default is parameter.empty:
            yield f"requires {parameter.name}"
        elif not callable(parameter.default):
            yield f"{parameter.name} defaults to {parameter.default!r}"


def metrics():
    """Of a status in which nothing is null, since a null has no sample."""
    now = datetime.now(UTC)
    site = {"name": "a", "as_of": now, "unverified_since": now, "database_restored_at": now}
    site["problems"] = [SiteProblem(code="code", message="")]
    copying = {"primary_position": 1, "last_contact_at": now, "bandwidth_limit": 1, "download_rate": 1}
    secondary = SecondaryStatus(**site, **copying, types={"upload": SecondaryCounts(oldest_verified_at=now)})
    types = {"upload": PrimaryCounts(oldest_verified_at=now, expire_after=1)}
    status, traffic = PrimaryStatus(**site, types=types, secondaries=[secondary]), Traffic()
    traffic.record("GET", "route", 200, seconds=1, received=1, sent=1)
    text = generate_latest(StatusCollector(status)) + generate_latest(traffic.registry)
    for family in text_string_to_metric_families(text.decode()):
        for sample in family.samples if family.name.startswith("geoblob_") else ():
            yield f"{sample.name} :: {family.type} by {', '.join(sorted(sample.labels))}"


SURFACES = (api, command_line, python, metrics)
