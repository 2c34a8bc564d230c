package cases;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static support.DataNodes.kill;

import java.util.List;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.hdfs.DFSOutputStream;
import org.apache.hadoop.hdfs.protocol.DatanodeInfo;
import org.apache.hadoop.hdfs.protocol.HdfsConstants.DatanodeReportType;
import org.junit.jupiter.api.Test;
import support.DataNodes;

/** A DataNode dies in each case, so each needs a cluster of its own. */
class Faults extends Case {
  private static DatanodeInfo[] pipeline(FSDataOutputStream out) {
    return ((DFSOutputStream) out.getWrappedStream()).getPipeline();
  }

  private void writeThroughADeathAt(int position) throws Exception {
    try (var out = flushed(BLOCK + 700)) {
      DatanodeInfo[] before = pipeline(out);
      assertEquals(3, before.length);
      // Some of these packets are on their way when the node dies.
      fill(out, BLOCK + 200_000);
      kill(before[position]);
      fill(out, BLOCK + 200_700);
      out.hflush();
      assertFalse(List.of(pipeline(out)).contains(before[position]));
      assertEquals(Math.min(3, fs.getDataNodeStats().length - 1), pipeline(out).length);
      assertReads(file, BLOCK + 200_700);
      fill(out, 4 * BLOCK + 1);
    }
    assertClosedWith(4 * BLOCK + 1);
    assertEquals(3, fs.getFileStatus(file).getReplication());
  }

  @Test
  void theFirstOfAPipelineDies() throws Exception {
    writeThroughADeathAt(0);
  }

  @Test
  void theSecondOfAPipelineDies() throws Exception {
    writeThroughADeathAt(1);
  }

  @Test
  void theLastOfAPipelineDies() throws Exception {
    writeThroughADeathAt(2);
  }

  @Test
  void theSecondOfAPipelineFreezes() throws Exception {
    var out = flushed(700);
    try (var frozen = DataNodes.freeze(pipeline(out)[1])) {
      fill(out, BLOCK - 1);
      out.close();
      assertClosedWith(BLOCK - 1);
    }
  }

  @Test
  void aNodeDiesBeforeTheClose() throws Exception {
    try (var out = flushed(700)) {
      kill(pipeline(out)[1]);
    }
    assertClosedWith(700);
  }

  @Test
  void aSpareNodeTakesOverTheBytesSoFar() throws Exception {
    DatanodeInfo[] before;
    try (var out = flushed(70_700)) {
      before = pipeline(out);
      kill(before[1]);
      fill(out, 80_000);
      out.hflush();
      assertEquals(3, pipeline(out).length);
    }
    kill(before[0]);
    kill(before[2]);
    assertClosedWith(80_000);
  }

  @Test
  void aNodeDiesBeforeAppends() throws Exception {
    loseAReplica();
    appendAndTruncate();
  }

  @Test
  void aNodeIsKnownToBeDeadBeforeAppends() throws Exception {
    loseAReplica();
    while (fs.getDataNodeStats(DatanodeReportType.DEAD).length == 0) {
      Thread.sleep(100);
    }
    assertEquals(2, fs.getDataNodeStats(DatanodeReportType.LIVE).length);
    appendAndTruncate();
  }

  private void loseAReplica() throws Exception {
    DatanodeInfo first;
    try (var out = flushed(700)) {
      first = pipeline(out)[0];
    }
    kill(first);
  }

  private void appendAndTruncate() throws Exception {
    for (int length : new int[] {1000, 2000, 2 * BLOCK + 1}) {
      appendUpTo(length);
      assertClosedWith(length);
    }
    truncate(BLOCK + 5);
    assertClosedWith(BLOCK + 5);
  }

  @Test
  void aNodeDiesBeforeLeaseRecovery() throws Exception {
    kill(pipeline(flushed(BLOCK + 700))[0]);
    // HDFS may have given the recovery to the dead node, and then starts anew when asked.
    while (!other.recoverLease(file)) {
      Thread.sleep(1000);
    }
    assertClosedWith(BLOCK + 700);
  }
}
