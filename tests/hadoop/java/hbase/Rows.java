import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintWriter;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.Executors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.LocalHBaseCluster;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.zookeeper.MiniZooKeeperCluster;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/**
 * usage: Rows FOLDER WRITERS
 *
 * <p>Is ZooKeeper, HBase's master, a region server and their client, to be killed as one. It lists
 * the table's intact rows in FOLDER/found. Then it writes new rows, and lists each in FOLDER/acked
 * once HBase has acknowledged it.
 */
public final class Rows {
  private static final TableName TABLE = TableName.valueOf("rows");
  private static final byte[] FAMILY = Bytes.toBytes("f");
  private static final int MAX_ROWS_PER_WRITER = 100_000;
  private static final int MAX_VALUE_BYTES = 4000;

  public static void main(String[] args) {
    // HBase's threads would keep the process alive.
    try {
      run(new File(args[0]), Integer.parseInt(args[1]));
      Runtime.getRuntime().halt(0);
    } catch (Throwable failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  private static void run(File folder, int writers) throws Exception {
    Connection hbase = start(folder);
    list(hbase, new File(folder, "found"));
    OutputStream acked = new FileOutputStream(new File(folder, "acked"), true);
    var running = new ExecutorCompletionService<Void>(Executors.newCachedThreadPool());
    for (int writer = 0; writer < writers; writer++) {
      String prefix = writer + "-" + folder.getName() + "-";
      running.submit(() -> write(hbase, prefix, acked));
    }
    for (int writer = 0; writer < writers; writer++) {
      running.take().get();
    }
  }

  /** ZooKeeper starts empty, so all that HBase knows comes from the file system. */
  private static Connection start(File folder) throws Exception {
    Configuration conf = HBaseConfiguration.create();
    conf.addResource("hdfs-site.xml");
    DefaultMetricsSystem.setMiniClusterMode(true);
    int port = new MiniZooKeeperCluster(conf).startup(new File(folder, "zookeeper"));
    conf.setInt(HConstants.ZOOKEEPER_CLIENT_PORT, port);
    new LocalHBaseCluster(conf, 1, 1).startup();
    Connection hbase = ConnectionFactory.createConnection(conf);
    try (Admin admin = hbase.getAdmin()) {
      if (!admin.tableExists(TABLE)) {
        var family = ColumnFamilyDescriptorBuilder.of(FAMILY);
        var table = TableDescriptorBuilder.newBuilder(TABLE).setColumnFamily(family).build();
        admin.createTable(table, new byte[][] {Bytes.toBytes("2")});
      }
    }
    return hbase;
  }

  private static void list(Connection hbase, File into) throws IOException {
    try (Table table = hbase.getTable(TABLE);
        PrintWriter found = new PrintWriter(into)) {
      for (Result row : table.getScanner(FAMILY)) {
        String key = Bytes.toString(row.getRow());
        if (!Arrays.equals(row.value(), value(key))) {
          throw new IOException("the row " + key + " has a wrong value");
        }
        found.println(key);
      }
    }
  }

  private static Void write(Connection hbase, String prefix, OutputStream acked)
      throws IOException {
    try (Table table = hbase.getTable(TABLE)) {
      for (int number = 0; number < MAX_ROWS_PER_WRITER; number++) {
        String key = prefix + number;
        Put put = new Put(Bytes.toBytes(key)).addColumn(FAMILY, null, value(key));
        // These are hsync and hflush.
        table.put(put.setDurability(number % 16 == 0 ? Durability.FSYNC_WAL : Durability.SYNC_WAL));
        acked.write(Bytes.toBytes(key + "\n"));
      }
    }
    return null;
  }

  private static byte[] value(String key) {
    Random random = new Random(key.hashCode());
    byte[] value = new byte[1 + random.nextInt(MAX_VALUE_BYTES)];
    random.nextBytes(value);
    return value;
  }
}
