package cases;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.Arrays;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;
import org.apache.hadoop.hdfs.protocol.DatanodeInfo;
import org.junit.jupiter.api.Test;
import support.Clients;
import support.DataNodes;

/** Readers whose first replica of three is bad. */
class Replicas extends Case {
  private static DatanodeInfo[] locations(HdfsDataInputStream in) throws IOException {
    return in.getAllBlocks().get(0).getLocations();
  }

  @Test
  void aHedgedReadPassesAFrozenNode() throws Exception {
    write(file, BLOCK);
    var conf = new HdfsConfiguration();
    conf.setInt("dfs.client.hedged.read.threadpool.size", 4);
    conf.setInt("dfs.client.hedged.read.threshold.millis", 50);
    byte[] read = new byte[100_000];
    try (var hedging = Clients.connect(conf);
        var in = (HdfsDataInputStream) hedging.open(file);
        var frozen = DataNodes.freeze(locations(in)[0])) {
      in.readFully(700, read);
      assertTrue(hedging.getHedgedReadMetrics().getHedgedReadWins() > 0);
    }
    assertArrayEquals(Arrays.copyOfRange(DATA, 700, 700 + read.length), read);
  }

  @Test
  void aReportedReplicaIsRepaired() throws Exception {
    write(file, BLOCK);
    DatanodeInfo[] nodes;
    try (var in = (HdfsDataInputStream) other.open(file)) {
      nodes = locations(in);
      DataNodes.damage(nodes[0], Arrays.copyOfRange(DATA, 1024, 1056));
      assertArrayEquals(Arrays.copyOf(DATA, BLOCK), in.readNBytes(BLOCK));
      assertNotEquals(nodes[0], in.getCurrentDatanode());
    }
    // The read has reported it, and a damaged replica is not listed.
    while (fs.getFileBlockLocations(file, 0, 1)[0].getNames().length < 3) {
      Thread.sleep(50);
    }
    DataNodes.kill(nodes[1]);
    DataNodes.kill(nodes[2]);
    assertClosedWith(BLOCK);
  }
}
