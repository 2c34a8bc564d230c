import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;

/**
 * Loads {@code fs.defaultFS} through the stock client, with a thread for each stream.
 *
 * <p>Each line of input is a load: {@code NAME ROOT FILES LEN PER_DIRECTORY STREAMS STEPS
 * DURATION_NS SCATTER_COUNT SCATTER_STRIDE}. Its answer is a line too: {@code ELAPSED_NS AMOUNT
 * SHORT_CIRCUIT_BYTES}, and then pairs of a latency in nanoseconds and its count. Any failure ends
 * the process.
 */
public final class Driver {
  private static final String SKIP_CHECKSUM = "dfs.client.read.shortcircuit.skip.checksum";
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  /** What each stream of the last {@code hsync} wrote. */
  private static long[] logLengths;

  public static void main(String[] args) {
    try {
      FileSystem fs = FileSystem.get(new HdfsConfiguration());
      // The client ignores this setting unless it is also told so, as HBase tells it.
      fs.setVerifyChecksum(!fs.getConf().getBoolean(SKIP_CHECKSUM, false));
      for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
        System.out.println(run(fs, input.nextLine().split(" ")));
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    Runtime.getRuntime().halt(0);
  }

  private static String run(FileSystem fs, String[] words) throws Exception {
    long[] numbers = Arrays.stream(words).skip(2).mapToLong(Long::parseLong).toArray();
    int count = (int) numbers[3];
    if (words[0].equals("Hsync")) {
      logLengths = new long[count];
    }
    var files = new Files(words[1], numbers[0], numbers[1], numbers[2]);
    var loads = new Loads(fs, files, new Stream.Scatter(numbers[6], numbers[7]), logLengths);
    var plan = new Stream.Plan(numbers[4], System.nanoTime(), numbers[5], new AtomicLong());
    var running = new ExecutorCompletionService<Stream>(THREADS);
    for (int each = 0; each < count; each++) {
      int index = each;
      running.submit(
          () -> {
            var stream = new Stream(index, plan);
            loads.run(words[0], stream);
            return stream;
          });
    }
    List<Stream> streams = new ArrayList<>();
    while (streams.size() < count) {
      streams.add(running.take().get());
    }
    return (System.nanoTime() - plan.startNs()) + " " + tally(streams);
  }

  private static String tally(List<Stream> streams) {
    long amount = 0;
    long shortCircuitBytes = 0;
    long[] counts = new long[Stream.BUCKETS];
    for (Stream stream : streams) {
      amount += stream.amount;
      shortCircuitBytes += stream.shortCircuitBytes;
      Arrays.setAll(counts, bucket -> counts[bucket] + stream.latencies[bucket]);
    }
    var line = new StringBuilder().append(amount).append(' ').append(shortCircuitBytes);
    for (int bucket = 0; bucket < counts.length; bucket++) {
      if (counts[bucket] > 0) {
        line.append(' ').append(Stream.latencyNs(bucket)).append(' ').append(counts[bucket]);
      }
    }
    return line.toString();
  }
}
