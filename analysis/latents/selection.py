"""Choosing the latents, and checking them on entities that had no say in the choice.

`entities` has `entity`, `domain`, `kind` (real, fabricated or held_out), `split` and `label`. States are the residual
at each name's last token, float32 [entities, width].
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from familiar.analysis.latents.labels import SIDES, selecting_domains
from familiar.analysis.method import Method
from familiar.analysis.stats import auroc_interval, ngram_scores, wilson
from familiar.harness.sae import Sae
from familiar.harness.sae.autoencoder import FIRING

TOP_LATENTS = 5
STRONGEST_ENTITIES = 5
COLUMNS = ["side", "layer", "latent", "separation", "test_separation", "background_rate", "strongest", "selected"]


class Latent(NamedTuple):
    """A chosen latent, with what the later steps need of its SAE."""

    side: str
    layer: int
    number: int
    direction: np.ndarray
    """Unit length, [width]."""
    controls: np.ndarray
    """The directions of random latents of the same SAE, [controls, width]."""
    norm: float
    """The residual's mean norm at the training names, which a dose multiplies."""
    activations: np.ndarray
    """[entities]"""


def separation_scores(
    sae: Sae, states: np.ndarray, entities: pd.DataFrame, domains: list[str], split: str
) -> np.ndarray:
    """[domains, latents]: the share of known entities on which a latent fires, less the share of unknown ones."""
    rows = entities["split"] == split

    def rate(domain: str, label: str) -> np.ndarray:
        return sae.firing_rate(
            states[(rows & (entities["domain"] == domain) & (entities["label"] == label)).to_numpy()]
        )

    return np.array([rate(domain, "known") - rate(domain, "unknown") for domain in domains])


def scan_layer(
    sae: Sae,
    states: np.ndarray,
    background: np.ndarray,
    entities: pd.DataFrame,
    *,
    limit: float,
    controls: int,
    seed: int,
) -> dict[str, Any]:
    """One layer's `top` latents and `profile`, and for each side the arrays of its best latent.

    A latent's separation is its lowest score over the domains. It is eligible if that is positive, and if it fires on
    less than `limit` of the `background` states.
    """
    domains = selecting_domains(entities)
    trained, tested = (separation_scores(sae, states, entities, domains, split) for split in ("train", "test"))
    # Few of a large SAE's latents separate in every domain, and the others are not read on the background.
    separating = np.flatnonzero((trained > 0).all(axis=0) | (trained < 0).all(axis=0)).tolist()
    background_rate = np.full(sae.latents, np.nan)
    background_rate[separating] = (sae.activations(background, separating) > FIRING).mean(axis=0)
    training = (entities["split"] == "train").to_numpy()
    explained = sae.explained_variance(states[~training] if not training.all() else states)
    names = entities["entity"].to_numpy()
    found: dict[str, Any] = {"norm": float(np.linalg.norm(states[training], axis=1).mean())}
    top, profile = [], []
    for side, direction in zip(SIDES, (1, -1), strict=True):
        separation = (direction * trained).min(axis=0)
        ranked = np.argsort(-separation, kind="stable")
        best = ranked[(background_rate[ranked] < limit) & (separation[ranked] > 0)][:TOP_LATENTS]
        activations = sae.activations(states, best.tolist())
        for latent, values in zip(best.tolist(), activations.T, strict=True):
            strongest = np.argsort(-values, kind="stable")[:STRONGEST_ENTITIES]
            top.append(
                {
                    "side": side,
                    "latent": latent,
                    "separation": separation[latent],
                    "test_separation": (direction * tested[:, latent]).min(),
                    "background_rate": background_rate[latent],
                    "strongest": " | ".join(names[strongest[values[strongest] > FIRING]]),
                }
            )
        profile.append(
            {
                "side": side,
                "separation": separation[best[0]] if len(best) else np.nan,
                "unfiltered_separation": separation.max(),
                "single_domain_separation": (direction * trained).max(),
                "explained_variance": explained,
                "background_tokens": len(background),
            }
        )
        if len(best):
            chosen = [best[0], *random_latents(separation, best, controls, seed)]
            found[f"{side}.directions"] = np.array([sae.direction(latent) for latent in chosen])
            found[f"{side}.activations"] = activations[:, 0].copy()
    return found | {"top": pd.DataFrame(top, columns=COLUMNS), "profile": pd.DataFrame(profile)}


def random_latents(separation: np.ndarray, excluded: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Latents whose separation is exactly 0. Where a small SAE has too few, the next nearest to 0 fill up."""
    shuffled = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(separation)), excluded))
    return shuffled[np.argsort(np.abs(separation[shuffled]), kind="stable")[:count]]


def choose(scans: dict[int, dict[str, Any]]) -> tuple[pd.DataFrame, dict[str, Latent]]:
    """The table `latents` from every layer's scan, and the best latent of each side that has an eligible one."""
    tops = [scan["top"].assign(layer=layer) for layer, scan in scans.items()]
    table = pd.concat([top for top in tops if len(top)] or tops)
    table = table.sort_values(["side", "separation"], ascending=[True, False], kind="stable", ignore_index=True)
    table["selected"] = ~table["side"].duplicated()
    chosen = {}
    for row in table[table["selected"]].itertuples():
        scan = scans[row.layer]
        directions, activations = scan[f"{row.side}.directions"], scan[f"{row.side}.activations"]
        chosen[row.side] = Latent(
            row.side, row.layer, row.latent, directions[0], directions[1:], scan["norm"], activations
        )
    return table, chosen


def check_latents(latents: list[Latent], entities: pd.DataFrame, method: Method) -> dict[str, pd.DataFrame]:
    """Each kind of unfamiliar test name against the known test entities of its domains, beside spelling alone."""
    test, kind, label = entities["split"] == "test", entities["kind"], entities["label"]
    fitted = entities[(entities["split"] == "train") & (label != "")]
    spelling = ngram_scores(fitted["entity"], fitted["label"] == "unknown", method, scored=entities["entity"])
    sets = {
        "unknown": (kind == "real") & (label == "unknown"),
        "fabricated": kind == "fabricated",
        "held_out": kind == "held_out",
    }
    checks = []
    for name, members in sets.items():
        unfamiliar = (test & members).to_numpy()
        if not unfamiliar.any():
            continue
        known = (test & (label == "known")).to_numpy()
        if (alike := known & entities["domain"].isin(entities["domain"][unfamiliar]).to_numpy()).any():
            known = alike
        rows = unfamiliar | known
        resampling: dict[str, Any] = {"groups": entities["entity"].to_numpy()[rows], "seed": method.seed}
        for latent in latents:
            positive = unfamiliar if latent.side == "unknown" else known
            fired = latent.activations > FIRING
            checks.append(
                {
                    "side": latent.side,
                    "layer": latent.layer,
                    "latent": latent.number,
                    "set": name,
                    "n": int(unfamiliar.sum()),
                    "n_known": int(known.sum()),
                    **auroc_interval(positive[rows], latent.activations[rows], **resampling).columns("auroc"),
                    **auroc_interval(unfamiliar[rows], spelling[rows], **resampling).columns("spelling_auroc"),
                    **wilson(fired[unfamiliar].sum(), int(unfamiliar.sum())).columns("firing_rate"),
                    **wilson(fired[known].sum(), int(known.sum())).columns("known_firing_rate"),
                }
            )
    return {"latents_checks": pd.DataFrame(checks)}
