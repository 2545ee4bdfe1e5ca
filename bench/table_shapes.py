"""Queries as analysts write them, over a made-up log of events and a table of its users."""

from collections.abc import Callable
from datetime import datetime

import numpy as np
import polars as pl
from polars import col


def events(rows: int) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    rng, users = np.random.default_rng(0), rows // 20
    log = pl.DataFrame(
        {
            "at": np.sort(rng.integers(1_700_000_000, 1_730_000_000, rows)) * 10**6,
            "user": rng.integers(0, users, rows, np.int32),
            "page": rng.zipf(1.3, rows) % 5000,
            "kind": rng.integers(0, 6, rows),
            "price": rng.random(rows) * 100,
            "count": rng.integers(0, 9, rows, np.int32),
            "score": rng.random(rows, np.float32),
        }
    ).with_columns(
        col("at").cast(pl.Datetime("us")),
        page=pl.format("/shop/articles/{}/view", "page"),
        kind=pl.format("kind{}", "kind").cast(pl.Categorical),
        rebate=pl.when(col("count") > 2).then(col("price") / 500),
    )
    people = pl.DataFrame({"user": rng.permutation(users).astype(np.int32)}).with_columns(
        mail=pl.format("person{}@mail{}.example", "user", col("user") % 50),
        land=pl.format("L{}", col("user") % 40),
    )
    return log.rechunk().lazy(), people.rechunk().lazy()


_NET = col("price") * col("count") * (1 - col("rebate").fill_null(0))
_BAND = pl.when(col("price") < 10).then(pl.lit("low")).when(col("price") < 70)
SHAPES: dict[str, Callable[[pl.LazyFrame, pl.LazyFrame], pl.LazyFrame]] = {
    "new columns": lambda e, _: e.with_columns(net=_NET, gross=_NET * 1.25),
    "one new column": lambda e, _: e.with_columns(twice=col("score") * 2),
    "most rows": lambda e, _: e.filter(col("count") > 0),
    "few rows": lambda e, _: e.filter(col("user") == 77),
    "a time span": lambda e, _: e.filter(col("at") > datetime(2024, 6, 1)),
    "drop nulls": lambda e, _: e.drop_nulls().select("user", "rebate"),
    "bands": lambda e, _: e.select(_BAND.then(pl.lit("middle")).otherwise(pl.lit("high"))),
    "summary": lambda e, _: e.select(
        pl.mean("price", "rebate"), s=pl.std("price"), low=pl.min("score"), n=pl.sum("count")
    ),
    "by hour": lambda e, _: e.group_by(col("at").dt.hour()).agg(_NET.sum()),
    "by day": lambda e, _: e.group_by(col("at").dt.truncate("1d"), "kind").len(),
    "by month": lambda e, _: e.group_by(y=col("at").dt.year(), m=col("at").dt.month()).len(),
    "top pages": lambda e, _: e.group_by("page").len().sort("len", "page").tail(10),
    "share of user": lambda e, _: e.select(col("price") / col("price").sum().over("user")),
    "standardised": lambda e, _: e.select((col("price") - pl.mean("price")) / pl.std("price")),
    "last of user": lambda e, _: e.unique("user", keep="last"),
    "distinct users": lambda e, _: e.select(pl.n_unique("user")),
    "median": lambda e, _: e.select(pl.median("price")),
    "enrich": lambda e, u: e.join(u, on="user", how="left"),
    "by land": lambda e, u: e.join(u, on="user").group_by("land").agg(_NET.sum()),
    "absent users": lambda e, u: u.join(e.filter(col("price") > 99), on="user", how="anti"),
    "search": lambda e, _: e.filter(col("page").str.contains("/12", literal=True)).select("user"),
    "prefixes": lambda e, _: e.select(col("page").str.slice(15, 3), n=col("page").str.len_chars()),
    "sort all": lambda e, _: e.sort("user", "at", maintain_order=True),
    "union": lambda e, _: pl.concat([e, e]).select("user", "price"),
    "head": lambda e, _: e.filter(col("count") == 3).head(10),
}
