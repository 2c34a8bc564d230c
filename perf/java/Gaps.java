import java.io.IOException;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.HdfsConfiguration;

/**
 * {@code Gaps ROOT} makes directories in ROOT, one after another, until standard input ends.
 *
 * <p>Each line of input is answered once a call that began after it has succeeded. The answer is
 * {@code LONGEST_GAP_NS SUCCEEDED FAILED}, since the answer before. A gap is the time between two
 * successes, or before the first.
 */
public final class Gaps {
  /** So that the load leaves the cores to the servers. */
  private static final int PAUSE_MS = 1;

  private static final AtomicBoolean ASKED = new AtomicBoolean();

  public static void main(String[] args) {
    new Thread(Gaps::listen).start();
    try {
      load(FileSystem.get(new HdfsConfiguration()), new Path(args[0]));
    } catch (Throwable failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  private static void listen() {
    for (Scanner input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
      ASKED.set(true);
    }
    Runtime.getRuntime().halt(0);
  }

  private static void load(FileSystem fs, Path root) throws InterruptedException {
    long longestNs = 0, succeeded = 0, failed = 0, lastNs = System.nanoTime();
    for (long number = 0; ; number++, Thread.sleep(PAUSE_MS)) {
      boolean isAsked = ASKED.get();
      if (!mkdir(fs, new Path(root, Long.toString(number)))) {
        failed++;
        continue;
      }
      long nowNs = System.nanoTime();
      longestNs = Math.max(longestNs, nowNs - lastNs);
      lastNs = nowNs;
      succeeded++;
      if (isAsked) {
        ASKED.set(false);
        System.out.println(longestNs + " " + succeeded + " " + failed);
        longestNs = succeeded = failed = 0;
      }
    }
  }

  private static boolean mkdir(FileSystem fs, Path path) {
    try {
      return fs.mkdirs(path);
    } catch (IOException failure) {
      System.err.println(failure);
      return false;
    }
  }
}
