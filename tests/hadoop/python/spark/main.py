"""usage: main.py URL JOB ROOT...

Runs a Spark job in each root, with URL as the default file system, and prints a line of JSON for
each: its answers.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as f

SALES = 20_000
DAYS = 4
EVENT_FILES = 12
RECEIPTS = 100_000


def rows(frame):
    return sorted(map(list, frame.collect()))


def digest(frame, *keys):
    """For each group, the count of its rows and a hash of all that is in them."""
    hashes = f.xxhash64(*sorted(frame.columns))
    return rows(frame.groupBy(*keys).agg(f.count("*"), f.bit_xor(hashes)))


def sales(spark, count, version):
    return spark.range(0, count, numPartitions=2).selectExpr(
        "id",
        f"cast(id % {DAYS} as int) as day",
        "id % 97 as shop",
        f"id * {version} % 1000 as cents",
        f"sha2(cast(id + {version} as string), 256) as receipt",
    )


def tables(spark, root):
    """Writes partitioned Parquet, overwrites two of the partitions, and joins."""
    path = f"{root}/sales"
    sales(spark, SALES, 1).write.partitionBy("day").parquet(path)
    written = digest(spark.read.parquet(path), "day")

    corrections = sales(spark, SALES // 2, 7).where("day in (1, 2)").write.partitionBy("day")
    corrections.option("partitionOverwriteMode", "dynamic").parquet(path, mode="overwrite")
    overwritten = digest(spark.read.parquet(path), "day")

    shops = spark.range(90).selectExpr("id as shop", "id % 5 as region")
    shops.write.parquet(f"{root}/shops")
    joined = spark.read.parquet(path).join(spark.read.parquet(f"{root}/shops"), "shop")
    return {"written": written, "overwritten": overwritten, "joined": digest(joined, "region")}


def rewrites(spark, root):
    """Appends, and replaces a whole table with the result of a shuffled join of it."""
    path = f"{root}/sales"
    for version in (1, 2):
        sales(spark, 10 * SALES, version).write.partitionBy("day").parquet(path, mode="append")
    table = spark.read.parquet(path)
    totals = table.groupBy("id").agg(f.sum("cents").alias("total")).hint("merge")
    table.join(totals, "id").write.partitionBy("day").parquet(f"{root}/joined")
    spark.read.parquet(f"{root}/joined").where("day < 2").write.parquet(path, mode="overwrite")
    return digest(spark.read.parquet(path), "day")


def start_stream(spark, root):
    """Drops the repeats among events, a file a batch, so that it needs its state to resume."""
    source = spark.readStream.schema("event long").option("maxFilesPerTrigger", 1)
    sink = source.json(f"{root}/events").dropDuplicates().writeStream.format("parquet")
    sink = sink.option("checkpointLocation", f"{root}/checkpoint").trigger(availableNow=True)
    return sink.start(f"{root}/distinct")


def events(spark, root):
    """Writes the stream's input. Each file repeats a half of the events of the one before."""
    ids = spark.range(0, 200 * EVENT_FILES, numPartitions=EVENT_FILES)
    ids.selectExpr("id - 100 * (id div 200) as event").write.json(f"{root}/events")


def killed_stream(spark, root):
    """Kills Spark with SIGKILL once the stream has committed three batches."""
    events(spark, root)
    query = start_stream(spark, root)
    while query.isActive and len(query.recentProgress) < 3:
        time.sleep(0.05)
    if query.exception():
        raise query.exception()
    spark.sparkContext._gateway.proc.kill()


def stream(spark, root):
    """Runs the stream to its end, from its checkpoint if there is one."""
    query = start_stream(spark, root)
    query.awaitTermination()
    return {
        "batches": [progress.batchId for progress in query.recentProgress],
        "events": [event for [event] in rows(spark.read.parquet(f"{root}/distinct"))],
    }


def whole_stream(spark, root):
    events(spark, root)
    return stream(spark, root)


def receipts(part):
    """The lines of a task. Halfway it makes the local file `halfway-N`, and waits for `go`."""
    for number in range(part * RECEIPTS, (part + 1) * RECEIPTS):
        if number % RECEIPTS == RECEIPTS // 2:
            Path(f"halfway-{part}").touch()
            while not Path("go").exists():
                time.sleep(0.005)
        yield f"{number},{hashlib.sha256(str(number).encode()).hexdigest()}"


def interrupted(spark, root):
    """Writes text in two tasks, and sums it up in Parquet. A task that fails fails the job."""
    spark.sparkContext.parallelize([0, 1], 2).flatMap(receipts).saveAsTextFile(f"{root}/text")
    table = spark.read.csv(f"{root}/text", schema="number long, receipt string")
    sums = table.groupBy(f.substring("receipt", 1, 1).alias("digit"))
    sums.agg(f.sum("number").alias("total")).write.parquet(f"{root}/sums")
    return dict(rows(spark.read.parquet(f"{root}/sums")))


def main(url, name, *roots):
    jobs = (tables, rewrites, killed_stream, stream, whole_stream, interrupted)
    [job] = (job for job in jobs if job.__name__ == name)
    settings = {
        "spark.hadoop.fs.defaultFS": url,
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    # It would choose another Spark than the pinned one.
    os.environ.pop("SPARK_HOME", None)
    os.environ["PYSPARK_PYTHON"] = sys.executable
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    for root in roots:
        print(json.dumps(job(spark, root)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
