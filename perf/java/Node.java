import java.util.Scanner;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.protocol.HdfsConstants.DatanodeReportType;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** Runs one stock node of Apache HDFS, until standard input ends. */
public final class Node {
  public static void main(String[] args) {
    Thread watcher =
        new Thread(
            () -> {
              new Scanner(System.in).hasNextLine();
              Runtime.getRuntime().halt(0);
            });
    watcher.start();
    try {
      Configuration conf = new HdfsConfiguration();
      if (args[0].equals("namenode")) {
        namenode(conf, Integer.parseInt(args[1]));
      } else {
        DataNode.createDataNode(new String[0], conf);
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  /** Prints its address, and then another line when all the DataNodes can be written to. */
  private static void namenode(Configuration conf, int datanodes) throws Exception {
    // Formatting names the cluster on standard output.
    var out = System.out;
    System.setOut(System.err);
    // It also registers metrics, whose names this lets the node use again.
    DefaultMetricsSystem.setMiniClusterMode(true);
    NameNode.format(conf);
    NameNode node = NameNode.createNameNode(new String[0], conf);
    out.println("127.0.0.1:" + node.getNameNodeAddress().getPort());
    for (int serving = 0; serving < datanodes || node.isInSafeMode(); Thread.sleep(50)) {
      serving = 0;
      for (var each : node.getRpcServer().getDatanodeReport(DatanodeReportType.LIVE)) {
        serving += each.getCapacity() > 0 ? 1 : 0;
      }
    }
    out.println("ready");
  }
}
