"""Opening a dictionary from a folder or the hub, and making sure that it fits the model."""

from dataclasses import replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice
from workbench.core.features.measuring import quality_of
from workbench.core.features.options import parsed_site
from workbench.core.features.sae_lens import CFG, SAE_LENS_WEIGHTS, from_sae_lens, write_sae_lens
from workbench.core.features.sparsify import SPARSIFY_WEIGHTS, from_sparsify
from workbench.core.hub import Source
from workbench.core.inspection.reference_text import scored_text
from workbench.core.model.dictionary import Dictionary
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_tensors
from workbench.core.storage import atomic_folder, read_json_object

_ROWS, _LEAST_EXPLAINED, _CLEARLY_BETTER = 16, 0.25, 0.005
_DAMAGE = (KeyError, TypeError, ValueError, AttributeError, RuntimeError, IndexError)


def _files(name: str) -> Job[tuple[str, Path, Path]]:
    """Its full name, its cfg.json and its weights. On the hub, a folder follows the repository's name."""
    parts = [] if Path(name).expanduser().exists() or Path(name).is_absolute() else name.strip("/").split("/")
    source, within = Source("/".join(parts[:2]) or name), "".join(f"{each}/" for each in parts[2:])
    if ".." in parts or not (config := (yield from source.find(within + CFG))):
        raise WorkbenchError(f"{name} has no {CFG}. Name one dictionary's folder, as in OWNER/NAME/layers.6.")
    for file in sorted((SAE_LENS_WEIGHTS, SPARSIFY_WEIGHTS), key=lambda each: not source.at_hand(within + each)):
        if weights := (yield from source.find(within + file)):
            return f"{source.name}/{within}".rstrip("/"), config, weights
    raise WorkbenchError(f"{name} has neither {SAE_LENS_WEIGHTS} nor {SPARSIFY_WEIGHTS}. Pickles are never opened.")


def _read(name: str | Path, site: str) -> Job[tuple[Dictionary, bool]]:
    source, path, weights = yield from _files(str(name))
    config, tensors = read_json_object(path), {x: y.float() for x, y in read_tensors(weights).items()}
    try:
        if weights.name == SPARSIFY_WEIGHTS:
            dictionary = from_sparsify(config, tensors, site, Path(source).name)
            settled = dictionary.reads == dictionary.writes
        else:
            dictionary, settled = from_sae_lens(config, tensors, site)
    except WorkbenchError as error:
        raise WorkbenchError(f"{name} cannot be opened. {error}") from error
    except _DAMAGE as error:
        raise WorkbenchError(f"{name} is damaged, or is not a dictionary ({error!r:.200}).") from error
    if tensors:
        raise WorkbenchError(f"{name} has weights whose use is not known here: {', '.join(tensors)[:200]}.")
    if site and parsed_site(site) not in (dictionary.reads, dictionary.writes):
        raise WorkbenchError(f"{name} was made for {dictionary.writes}, not for {site}.")
    if unused := sorted(config.keys() - {"prepend_bos"}):
        yield Notice(f"Not used, of its {CFG}: {', '.join(unused)[:600]}.")
    return replace(dictionary, source=source), settled


def read_dictionary(name: str | Path, site: str = "") -> Job[Dictionary]:
    """As its files have it, without a model to check it against."""
    return (yield from _read(name, site))[0]


def save_dictionary(dictionary: Dictionary, folder: str | Path) -> Path:
    """In SAELens's layout, in a new or empty folder."""
    with atomic_folder(Path(folder)) as scratch:
        write_sae_lens(dictionary, scratch)
    return Path(folder).resolve()


def _readings(model: Model, dictionary: Dictionary) -> list[Dictionary]:
    """Other people's files often leave out what their library did to the model. These are the known ways."""
    config, layer = model.network.config, dictionary.layer
    if not dictionary.reads.endswith("mlp.in") or config.layer_designs[layer].norms != "before":
        is_residual = dictionary.reads.endswith(("resid_pre", "resid_mid", "resid_post", ".out"))
        return [dictionary, *[replace(dictionary, scaling="centred")] * (is_residual and config.norm == "layer")]
    if dictionary.reads == dictionary.writes:
        return [dictionary]
    norm = model.network.get_submodule(f"blocks.{layer}.{'attn_norm' if config.shared_norm else 'mlp_norm'}")
    weights = {name: x.float() for name, x in norm.named_parameters()}
    gain, shift, skip = weights["weight"], weights.get("bias", 0 * weights["weight"]), dictionary.skip
    normed = replace(dictionary, scaling=f"{config.norm}-normed")
    after_the_gain = replace(
        normed,
        encoder=dictionary.encoder * gain,
        encoder_bias=dictionary.encoder_bias + dictionary.encoder @ shift,
        skip=None if skip is None else skip * gain,
        decoder_bias=dictionary.decoder_bias + (0 if skip is None else skip @ shift),
    )
    return [after_the_gain, normed, dictionary]


def _check_origin(model: Model, dictionary: Dictionary) -> None:
    def short(name: str) -> str:
        return Path(name).name.casefold().removesuffix("-small")

    if dictionary.fingerprint and dictionary.precision == model.precision:
        fits = dictionary.fingerprint == model.fingerprint()
    else:  # a folder's name says nothing of its weights
        fits = not dictionary.model_name or Path(model.source).is_absolute()
        fits = fits or short(dictionary.model_name) == short(model.source)
    if not fits:
        made_for = dictionary.model_name[:200] or "another model"
        raise WorkbenchError(f"{dictionary.source} was made for other weights than {model.name} has: {made_for}.")


def open_dictionary(model: Model, name: str | Path, site: str = "", force: bool = False) -> Job[Model]:
    """The model with this dictionary. One that is not known to be for these weights is tried on ordinary text.

    `site` is for a file that names none. With `force`, one is taken however badly it fits.
    """
    dictionary, settled = yield from _read(name, site)
    if not force:
        _check_origin(model, dictionary)
    dictionary = model.with_dictionary(dictionary).dictionary(dictionary.layer)
    is_ours = dictionary.fingerprint == model.fingerprint()
    if not (is_ours and dictionary.quality):
        (rows, counted), length = (yield from scored_text(model, _ROWS)), dictionary.context or 2**31
        rows, counted, tried = rows[:, : length + 1], counted[:, :length], []
        for each in [dictionary] if settled else _readings(model, dictionary):
            tried.append(((yield from quality_of(model, each, rows, "the model's usual text", counted)), each))
        best = max(quality.variance_explained for quality, _ in tried)
        quality, dictionary = next(x for x in tried if not x[0].variance_explained < best - _CLEARLY_BETTER)
        if not (force or is_ours or best >= _LEAST_EXPLAINED):
            raise WorkbenchError(
                f"{name} explains {max(0, best):.0%} of the variance at {dictionary.writes} in {model.name}, "
                "so it was made for other weights or another site."
            )
        if not settled and dictionary.scaling != "none":
            yield Notice(f"It fits best when its input is {dictionary.scaling}, so that is how it is read.")
        dictionary = replace(dictionary, quality=quality)
    return model.with_dictionary(dictionary)
