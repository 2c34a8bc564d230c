package programs;

import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.EnumSet;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DFSOutputStream;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream.SyncFlag;
import support.Clients;

/**
 * {@code SyncedLog PATH} writes numbered lines with an hsync after each, until the local file
 * {@code stop} exists. After each it prints {@code synced COUNT FIRST_DATANODE}.
 */
public final class SyncedLog {
  private static final int BLOCK = 64 * 1024;
  private static final int PAUSE_MS = 5;

  public static void main(String[] args) throws Exception {
    try (var fs = Clients.connect();
        var out = fs.create(new Path(args[0]), false, 4096, (short) 3, BLOCK)) {
      var stream = (DFSOutputStream) out.getWrappedStream();
      String first = "";
      for (int count = 0; !new File("stop").exists(); Thread.sleep(PAUSE_MS)) {
        out.write(((count + " ").repeat(100) + "\n").getBytes(StandardCharsets.UTF_8));
        if (++count % 4 == 0) {
          // This one calls the NameNode too.
          stream.hsync(EnumSet.of(SyncFlag.UPDATE_LENGTH));
        } else {
          stream.hsync();
        }
        var pipeline = stream.getPipeline();
        first = pipeline == null ? first : pipeline[0].getXferAddr();
        System.out.println("synced " + count + " " + first);
      }
    }
  }
}
