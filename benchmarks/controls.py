"""How well spelling tells a table's real names from its own fabricated ones, and from generated ones.

python benchmarks/controls.py TABLE... [--seeds 5]
"""

import argparse
import time

import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from transformers import AutoTokenizer

from familiar.harness.entities import TableSource, load_entities
from familiar.harness.entities.fabrication import fabricate_domains
from familiar.harness.entities.names import near_matches
from familiar.harness.entities.spelling import ngram_model, token_counts

TOKENIZERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")


def measure(table, tokenizers):
    """The forest has no part in choosing names, and neither have these folds."""
    forest = make_pipeline(CountVectorizer(analyzer="char", ngram_range=(1, 3)), RandomForestClassifier(random_state=0))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    real = table["entity"][table["kind"] == "real"].tolist()
    for domain, rows in table.groupby("domain"):
        names, fabricated = rows["entity"].tolist(), rows["kind"] == "fabricated"
        scores = {
            name: cross_val_predict(model, names, fabricated, cv=folds, method="predict_proba")[:, 1]
            for name, model in {"ngram": ngram_model(), "forest": forest}.items()
        }
        scores |= {f"tokens {index}": token_counts(names, tokenizer) for index, tokenizer in enumerate(tokenizers, 1)}
        areas = {name: roc_auc_score(fabricated, values) for name, values in scores.items()}
        yield {"domain": domain, **areas, "near": len(near_matches(rows["entity"][fabricated].tolist(), real))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    tokenizers = [AutoTokenizer.from_pretrained(name) for name in TOKENIZERS]
    table = load_entities([TableSource(path=path) for path in arguments.tables], seed=0)
    real = table[table["kind"] == "real"]
    counts = table["domain"][table["kind"] == "fabricated"].value_counts().to_dict()
    print("The table's own controls", pd.DataFrame(measure(table, tokenizers)).round(3), sep="\n")

    results, seconds = [], 0.0
    for seed in range(arguments.seeds):
        start = time.process_time()
        generated = fabricate_domains(real, counts, seed=seed, tokenizers=tokenizers)
        seconds += time.process_time() - start
        results += measure(pd.concat([real, generated], ignore_index=True), tokenizers)
        if seed == 0:
            print(generated.groupby("domain")["entity"].agg(lambda names: "; ".join(names[:12])).to_dict())
    print(f"Generated controls, {seconds / len(results):.1f} CPU-seconds a domain, over {arguments.seeds} seeds")
    print(pd.DataFrame(results).groupby("domain").agg(["min", "max"]).round(3).to_string())


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
