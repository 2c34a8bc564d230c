package differential;

import com.google.gson.Gson;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Supplier;
import org.apache.hadoop.fs.Path;
import support.Clients;

/**
 * Makes the same random calls on two clusters, which it erases, and prints as JSON where they
 * disagree: {@code Differential REFERENCE_URL TESTED_URL FIRST_SEED LAST_SEED}.
 *
 * <p>Each seed starts from an empty tree, so it can be repeated alone. The whole trees are compared
 * after every change, and a seed ends early if they differ.
 */
public final class Differential {
  private static final int OPERATIONS_A_SEED = 200;
  /** HDFS has these bugs for a rename of the root, and a relative path. Any refusal will do. */
  private static final List<String> CRASHES =
      List.of(NullPointerException.class.getName(), AssertionError.class.getName());

  /** A result, or the class of an exception. Messages need not agree. */
  private record Outcome(boolean threw, String text, String message) {
    boolean admits(Outcome found) {
      return text.equals(found.text)
          || CRASHES.contains(text) && (found.threw || found.text.equals("false"));
    }
  }

  /** Differences of one kind likely have one cause. */
  private record Difference(String kind, String story) {}

  private final Side reference;
  private final Side tested;
  private final List<Difference> differences = new ArrayList<>();
  private final Map<String, Integer> returned = new TreeMap<>();
  private final Map<String, Integer> threw = new TreeMap<>();

  private Differential(Side reference, Side tested) {
    this.reference = reference;
    this.tested = tested;
  }

  public static void main(String[] args) throws Exception {
    var run = new Differential(new Side(args[0]), new Side(args[1]));
    for (long seed = Long.parseLong(args[2]); seed <= Long.parseLong(args[3]); seed++) {
      run.play(seed);
    }
    run.reference.erase(0755);
    run.tested.erase(0755);
    System.out.println(new Gson().toJson(
        Map.of("differences", run.differences, "returned", run.returned, "threw", run.threw)));
  }

  private void play(long seed) throws Exception {
    reference.erase(0777);
    tested.erase(0777);
    var choose = new Choices(seed);
    List<Supplier<Operation>> makers = new ArrayList<>(new Changes(choose).all());
    makers.addAll(new Reads(choose).all());
    var tree = reference.tree();
    for (int step = 0; step < OPERATIONS_A_SEED; step++) {
      choose.see(tree);
      Operation operation = choose.of(makers).get();
      String story = "seed " + seed + " step " + step + " " + operation + context(operation, tree);
      Outcome expected = perform(operation, reference);
      Outcome found = perform(operation, tested);
      (expected.threw ? threw : returned).merge(operation.name(), 1, Integer::sum);
      if (!expected.admits(found)) {
        String kind = operation.name() + ": " + kind(expected) + ", not " + kind(found);
        differences.add(new Difference(kind, story + sides(show(expected), show(found))));
      }
      if (operation.mutates()) {
        tree = reference.tree();
        String changes = compare(tree, tested.tree());
        if (!changes.isEmpty() && expected.admits(found)) {
          String kind = operation.name() + ": another tree after " + kind(expected);
          differences.add(new Difference(kind, story + changes));
        }
        if (!changes.isEmpty() || !reference.streams.keySet().equals(tested.streams.keySet())) {
          return;
        }
      }
    }
  }

  private static Outcome perform(Operation operation, Side side) {
    try {
      Object result = operation.body().call(side.as(operation.user()), side);
      return new Outcome(false, String.valueOf(result), "");
    } catch (Exception failure) {
      String message = String.valueOf(failure.getMessage()).lines().findFirst().orElse("");
      return new Outcome(true, Clients.className(failure), message);
    }
  }

  private static String kind(Outcome outcome) {
    return outcome.threw ? outcome.text : "a result";
  }

  private static String show(Outcome outcome) {
    return outcome.text + " " + outcome.message;
  }

  private static String sides(String expected, String found) {
    return "\n  reference: " + expected + "\n  tested:    " + found;
  }

  /** The entries on the way to each path of the operation. */
  private static String context(Operation operation, SortedMap<String, String> tree) {
    var paths = new TreeSet<String>();
    for (Object argument : operation.arguments()) {
      if (argument instanceof Path leaf) {
        for (Path path = leaf; path != null; path = path.getParent()) {
          paths.add(path.toString());
        }
      }
    }
    paths.retainAll(tree.keySet());
    var text = new StringBuilder();
    paths.forEach(path -> text.append("\n  before: " + path + " " + tree.get(path)));
    return text.toString();
  }

  private static String compare(Map<String, String> expected, Map<String, String> found) {
    var paths = new TreeSet<>(expected.keySet());
    paths.addAll(found.keySet());
    var text = new StringBuilder();
    for (String path : paths) {
      if (!expected.containsKey(path) || !expected.get(path).equals(found.get(path))) {
        text.append(sides(path + " " + expected.get(path), path + " " + found.get(path)));
      }
    }
    return text.toString();
  }
}
