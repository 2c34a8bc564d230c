import java.math.BigInteger;
import java.util.concurrent.atomic.AtomicLong;

/** One closed loop and its tally, as in {@code src/load.rs}. */
final class Stream {
  /** What the streams of a load share. A duration of zero sets no limit. */
  record Plan(long steps, long startNs, long durationNs, AtomicLong nextStep) {}

  /** Visits each number below {@code count} once, and then starts again. */
  record Scatter(long count, long stride) {
    long nth(long step) {
      if (count <= Integer.MAX_VALUE) {
        return step % count * stride % count;
      }
      BigInteger product = BigInteger.valueOf(step).multiply(BigInteger.valueOf(stride));
      return product.mod(BigInteger.valueOf(count)).longValue();
    }
  }

  /** A latency is kept as a float that is cut to seven bits of fraction, so to within 1%. */
  private static final int CUT_BITS = 16;

  private static final int FIRST_BUCKET = Float.floatToRawIntBits(1) >> CUT_BITS;
  static final int BUCKETS = 64 << 7;

  final int index;
  final int[] latencies = new int[BUCKETS];
  long amount;
  long shortCircuitBytes;
  private final Plan plan;
  private long markNs = System.nanoTime();

  Stream(int index, Plan plan) {
    this.index = index;
    this.plan = plan;
  }

  static long latencyNs(int bucket) {
    return (long) Float.intBitsToFloat(bucket + FIRST_BUCKET << CUT_BITS);
  }

  /** A step that no other stream has taken, or -1 when the plan is done. */
  long takeStep() {
    long step = isLate() ? -1 : plan.nextStep.getAndIncrement();
    return step < plan.steps ? step : -1;
  }

  boolean isLate() {
    return amount > 0 && plan.durationNs > 0 && markNs - plan.startNs >= plan.durationNs;
  }

  /** Leaves what came before out of the next latency. */
  void skip() {
    markNs = System.nanoTime();
  }

  /** Ends an operation, and starts the next. */
  void record(long done) {
    long startNs = markNs;
    skip();
    amount += done;
    latencies[(Float.floatToRawIntBits(Math.max(1, markNs - startNs)) >> CUT_BITS) - FIRST_BUCKET]++;
  }
}
