"""`familiar entities`: build an entity table, and audit one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from familiar.harness.errors import UserError
from familiar.jobs.commands.printing import print_table

if TYPE_CHECKING:
    import pandas as pd

    from familiar.harness.models import ModelSource

FAULTS_SHOWN = 5
"""Of each kind, on the terminal."""

app = typer.Typer(help="Build an entity table, or audit one.", no_args_is_help=True)

TokenizerOption = Annotated[
    list[str] | None, typer.Option("--tokenizer", help="A model's hub id or folder, for token counts. Repeatable.")
]


def build(
    recipes: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    contact: str | None = None,
    tokenizers: Sequence["str | ModelSource"] = (),
    cache: str | Path | None = None,
) -> "pd.DataFrame":
    """Build a table with one domain for each recipe (a file or a built-in name), write it to `out` and return it.

    `out` ends in `.csv` or `.parquet`. `tokenizers` replace the recipes' own. `contact` goes to Wikimedia with each
    request. Finished lookups are kept in `cache`, by default the folder `<out>.cache`, so a second call continues.
    """
    import pandas as pd

    from familiar.harness.entities.building.build import build_domain, open_source
    from familiar.harness.entities.building.recipe import load_recipe
    from familiar.harness.entities.loading import complete
    from familiar.harness.entities.writing import csv_bytes
    from familiar.harness.store.folder import Folder

    out = Path(out)
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise UserError(f"{out} must be a file name that ends in .csv or .parquet.")
    loaded = [load_recipe(recipe) for recipe in ([recipes] if isinstance(recipes, str | Path) else recipes)]
    domains = [recipe.domain for recipe in loaded]
    if twice := [domain for domain in domains if domains.count(domain) > 1]:
        raise UserError(f"Two recipes build the domain {twice[0]!r}. Build them into separate files, or rename one.")
    # Whatever can fail at once does so before the first of thousands of requests.
    sources = [open_source(recipe, Folder(cache or f"{out}.cache"), contact) for recipe in loaded]
    matched = [_load_tokenizers(tokenizers or recipe.tokenizers) if recipe.fabricated else {} for recipe in loaded]

    parts: list[pd.DataFrame] = []
    for recipe, source, by_name in zip(loaded, sources, matched, strict=True):
        earlier = [name for part in parts for name in part["entity"]]
        parts.append(build_domain(recipe, source, list(by_name.values()), avoid=earlier))
    table = complete(pd.concat(parts))
    filled = table.replace("", None).dropna(axis="columns", how="all").convert_dtypes()
    Folder(out.parent).write(out.name, csv_bytes(filled) if out.suffix.lower() == ".csv" else filled.to_parquet())
    return table


def check(
    tables: str | Path | Sequence[Any], *, tokenizers: Sequence["str | ModelSource"] = (), seed: int = 0
) -> dict[str, "pd.DataFrame"]:
    """Audit entity tables as one, and return `entity_counts`, `entity_faults` and `entity_shortcuts`.

    A table is a path, or its settings as a study gives them. Duplicates, which a run refuses, are listed as faults.
    """
    from familiar.analysis.entities import check_entities
    from familiar.harness.entities import TableSource, read_entities
    from familiar.harness.entities.spelling import token_counts
    from familiar.harness.settings import validate

    listed = [tables] if isinstance(tables, str | Path) else tables
    table = read_entities([validate(source, TableSource, origin="table") for source in listed])
    names = table["entity"].tolist()
    counts = {name: token_counts(names, tokenizer) for name, tokenizer in _load_tokenizers(tokenizers).items()}
    return check_entities(table, token_counts=counts, seed=seed)


@app.command("build")
def build_command(
    recipes: Annotated[list[str], typer.Argument(help="Recipe files or built-in names, such as pl-writers.")],
    out: Annotated[Path, typer.Option(help="The table to write: .csv or .parquet.")],
    contact: Annotated[
        str | None, typer.Option(envvar="FAMILIAR_CONTACT", help="Your e-mail address or home page, for Wikimedia.")
    ] = None,
    study: Annotated[str | None, typer.Option(help="Match token counts under this study's models.")] = None,
    tokenizers: TokenizerOption = None,
    cache: Annotated[Path | None, typer.Option(help="Where finished lookups are kept. By default, OUT.cache.")] = None,
) -> None:
    """Draw real entities by decile of popularity, fetch their gold answers, and fabricate matched controls."""
    from familiar.jobs import load_study

    models = [*(tokenizers or ()), *(load_study(study).models if study else ())]
    table = build(recipes, out, contact=contact, tokenizers=models, cache=cache)
    real = int((table["kind"] == "real").sum())
    typer.echo(f"Wrote {real:,} real and {len(table) - real:,} fabricated entities to {out}.")


@app.command("check")
def check_command(
    files: Annotated[list[Path], typer.Argument(help="Entity tables, or a study file for its tables and models.")],
    tokenizers: TokenizerOption = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the full tables, as CSV.")] = None,
) -> None:
    """Count the entities, list duplicates and leaks, and measure what spelling alone gives away."""
    from familiar.harness.entities.writing import csv_bytes
    from familiar.harness.store.folder import Folder
    from familiar.jobs import load_study

    studies = {file: load_study(file) for file in files if file.suffix.lower() in (".yaml", ".yml")}
    sources = [source for file in files for source in (studies[file].entities if file in studies else [file])]
    models = [model for study in studies.values() for model in study.models]
    tables = check(sources, tokenizers=tokenizers or models)
    _print_audit(tables)
    if out:
        for name, table in tables.items():
            Folder(out).write(f"{name}.csv", csv_bytes(table))
    if (tables["entity_faults"]["fault"] == "duplicate").any():
        raise typer.Exit(1)


def _load_tokenizers(models: Iterable["str | ModelSource"]) -> dict[str, Any]:
    from familiar.harness.models import ModelSource
    from familiar.harness.settings import validate

    loaded = {}
    for model in (validate(model, ModelSource, origin="tokenizer") for model in models):
        loaded[model.id if model.name in loaded else model.name] = _load_tokenizer(model)
    return loaded


def _load_tokenizer(model: "ModelSource") -> Any:
    from familiar.harness.checkpoints import download, pin_checkpoint

    folder = model.id  # a folder is not pinned: it needs no weights, and hashing them would take minutes
    if not Path(folder).is_dir():
        folder = download(pin_checkpoint(model.id, model.revision), weights=False)
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=model.trust_remote_code)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"No tokenizer loads from {model.id}; name another with --tokenizer. {cause}") from error


def _print_audit(tables: Mapping[str, "pd.DataFrame"]) -> None:
    from familiar.analysis.entities import section

    faults = tables["entity_faults"]
    for block in section({**tables, "entity_faults": faults.groupby("fault").head(FAULTS_SHOWN)}).blocks:
        typer.echo(block.get("caption") or block["text"])
        if columns := block.get("columns"):
            rows = zip(*(column.cells for column in columns), strict=True)
            print_table([column.header for column in columns], rows, len(columns))
        typer.echo()
    if (faults["fault"].value_counts() > FAULTS_SHOWN).any():
        typer.echo(f"At most {FAULTS_SHOWN} faults of a kind are shown; --out writes all {len(faults):,}.\n")
    typer.echo("\n".join(section(tables).findings))
