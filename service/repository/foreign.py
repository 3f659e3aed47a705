"""Reading Triton's config.pbtxt and TensorFlow Serving's models.config."""

from collections.abc import Iterator

from ...schemas.devices import Device
from ...schemas.errors import InvalidArgument
from .config import Config, Declared, Policy, whole_number
from .text_proto import Message


def read_triton(message: Message) -> tuple[Config, list[str]]:
    """Also returns the fields that it ignores."""
    # The folder gives the name, and the file's content gives its format.
    for name in ("name", "platform", "backend"):
        message.text(name)
    if "ensemble_scheduling" in message:
        raise InvalidArgument("ensembles are not supported; join the steps into one model")
    if "sequence_batching" in message:
        raise InvalidArgument(
            "sequence batching is not supported; a context keeps a caller's state"
        )
    size = whole_number(message.integer("max_batch_size"), "'max_batch_size'")
    message.message("dynamic_batching")
    inputs, outputs = (dict(_tensors(message, kind, size)) for kind in ("input", "output"))
    parameters = {
        key: entry.message("value").text("string_value")
        for key, entry in message.entries("parameters")
    }
    tags = parameters.pop("TF_GRAPH_TAG", None)
    config = Config(
        file=message.text("default_model_filename") or None,
        tags=tuple(tags.split(",")) if tags else None,
        signature=parameters.pop("TF_SIGNATURE_DEF", None),
        inputs=tuple(inputs) or None,
        outputs=tuple(outputs) or None,
        device=_device(message.messages("instance_group")),
        max_batch_size=size if "max_batch_size" in message else None,
        declared_inputs=inputs,
        declared_outputs=outputs,
        declared_batch_size=size if "max_batch_size" in message or inputs else None,
        policy=_policy(message.message("version_policy")),
    )
    return config, [*message.unread(), *(f"parameters.{key}" for key in parameters)]


def _tensors(message: Message, kind: str, batch_size: int) -> Iterator[tuple[str, Declared]]:
    batch = (-1,) * bool(batch_size)
    for tensor in message.messages(kind):
        # The model itself says what its dtypes are.
        tensor.text("data_type")
        name, shape, reshaped = tensor.text("name"), (*batch, *tensor.integers("dims")), None
        if "reshape" in tensor:
            reshaped = (*batch, *tensor.message("reshape").integers("shape"))
            if reshaped.count(-1) != shape.count(-1):
                raise InvalidArgument(f"{kind} '{name}' needs as many -1 in 'reshape' as in 'dims'")
        yield name, Declared(shape, reshaped, tensor.text("label_filename"))


def _device(groups: list[Message]) -> Device | None:
    """One instance serves every request, so only a choice that all groups share counts."""
    kinds = {group.text("kind").removeprefix("KIND_") for group in groups}
    gpus = {ordinal for group in groups for ordinal in group.integers("gpus")}
    if kinds == {"GPU"}:
        return Device("GPU", gpus.pop() if len(gpus) == 1 else None)
    return Device("CPU") if kinds == {"CPU"} else None


def _policy(message: Message) -> Policy:
    """Both servers spell it alike."""
    if "specific" in message:
        return Policy(None, tuple(message.message("specific").integers("versions")))
    if "all" in message:
        message.message("all")
        return Policy(None)
    return Policy(max(message.message("latest").integer("num_versions"), 1))


def read_serving(message: Message) -> tuple[list[tuple[str, str, Config]], list[str]]:
    """Each model's name, base path and configuration; and the fields that it ignores."""
    if "model_config_list" not in message:
        raise InvalidArgument("expected a 'model_config_list'")
    models: dict[str, tuple[str, str, Config]] = {}
    for entry in message.message("model_config_list").messages("config"):
        entry.text("model_platform")
        name, path = entry.text("name"), entry.text("base_path")
        if not (name and path) or name in models:
            raise InvalidArgument("each 'config' needs a 'base_path', and a 'name' of its own")
        labels = {key: label.integer("value") for key, label in entry.entries("version_labels")}
        policy = _policy(entry.message("model_version_policy"))
        models[name] = name, path, Config(policy=policy, labels=labels)
    return list(models.values()), message.unread()
