"""A synthetic shopping survey: 16 questions on a 1-5 scale, from people who buy on price, quality or novelty.

`python examples/survey.py survey.csv` writes it to a file.
"""

import sys

import duckdb
import numpy as np
import pyarrow as pa

SEGMENT_SHARES = {"price": 0.45, "quality": 0.35, "novelty": 0.20}
# Each question's mean answer in the three segments. Three questions are reverse-coded.
QUESTIONS = {
    "compares_prices": (4.6, 2.8, 2.4),
    "waits_for_sales": (4.5, 2.3, 2.0),
    "uses_coupons": (4.2, 2.0, 2.3),
    "buys_store_brands": (4.3, 1.9, 2.6),
    "ignores_price_tags": (1.4, 3.4, 3.7),
    "pays_for_durability": (2.6, 4.6, 2.7),
    "reads_reviews": (3.1, 4.5, 2.8),
    "trusts_known_brands": (2.2, 4.3, 2.4),
    "checks_materials": (2.1, 4.4, 2.5),
    "accepts_flaws": (3.8, 1.4, 3.2),
    "tries_new_products": (2.2, 2.6, 4.7),
    "follows_trends": (1.9, 2.3, 4.5),
    "orders_before_launch": (1.4, 2.1, 4.1),
    "shares_finds": (2.6, 2.7, 4.3),
    "sticks_to_habits": (3.8, 3.9, 1.5),
    "enjoys_shopping": (3.0, 3.2, 3.6),
}


def make_survey(respondent_count: int = 1200, seed: int = 0) -> pa.Table:
    """Return `respondent_count` rows. Each answer is NULL with probability 0.005."""
    rng = np.random.default_rng(seed)
    segments = rng.choice(len(SEGMENT_SHARES), respondent_count, p=list(SEGMENT_SHARES.values()))
    columns = {
        "respondent_id": np.arange(1, respondent_count + 1),
        "region": rng.choice(["North", "South", "East", "West"], respondent_count),
    }
    for question, mean_answers in QUESTIONS.items():
        answers = np.clip(np.round(rng.normal(np.array(mean_answers)[segments], 0.9)), 1, 5).astype(np.int32)
        columns[question] = pa.array(answers, mask=rng.random(respondent_count) < 0.005)
    return pa.table(columns)


def create_survey(connection: duckdb.DuckDBPyConnection) -> None:
    """Create the table `survey`."""
    connection.from_arrow(make_survey()).create("survey")


if __name__ == "__main__":
    duckdb.from_arrow(make_survey()).write_csv(sys.argv[1] if len(sys.argv) > 1 else "survey.csv")
