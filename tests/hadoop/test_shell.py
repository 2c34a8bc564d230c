"""`hdfs dfs` and `hdfs dfsadmin`."""


def test_a_file_makes_a_round_trip(cluster):
    cluster.client.dfs("-put", "-", "/round-trip", stdin="hello\n")
    assert cluster.client.dfs("-cat", "/round-trip") == "hello\n"
