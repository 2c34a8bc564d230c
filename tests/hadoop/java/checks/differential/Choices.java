package differential;

import java.util.List;
import java.util.Random;
import java.util.SortedMap;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;

/** Random arguments, most of which fit the tree as it is. */
final class Choices {
  private static final List<String> NAMES = List.of("a", "b", "c", "é", "x y");
  private static final List<String> ODD_NAMES =
      List.of("n".repeat(255), "n".repeat(256), "é".repeat(128), "%41", "*", ".a");
  private static final List<String> MALFORMED =
      List.of("relative", "/a/../b", "/a/./b", "/a//b", "/a:b");

  private final Random random;
  private SortedMap<String, String> tree;

  Choices(long seed) {
    random = new Random(seed);
  }

  void see(SortedMap<String, String> tree) {
    this.tree = tree;
  }

  int below(int bound) {
    return random.nextInt(bound);
  }

  boolean percent(int chance) {
    return below(100) < chance;
  }

  <T> T of(List<T> values) {
    return values.get(below(values.size()));
  }

  String user() {
    return percent(35) ? Side.SUPERUSER : of(Side.USERS);
  }

  FsPermission mode() {
    int usual = of(List.of(0777, 0777, 0777, 01777, 0775, 0770, 0755, 0666, 0644, 0700));
    return new FsPermission((short) (percent(85) ? usual : below(02000)));
  }

  short replication() {
    return (short) (percent(95) ? 1 + below(5) : of(List.of(0, 1000)));
  }

  /** Often at the edge of a checksum's chunk, or of a block. */
  int length() {
    return percent(50) ? of(List.of(0, 1, 511, 512, 513, 1024, 2048)) : below(3000);
  }

  /** Any path, whether it exists or not. */
  Path path() {
    return percent(75) ? existing("") : under(existing(""));
  }

  /** Most often a file. */
  Path file() {
    return percent(80) ? existing("file") : path();
  }

  /** Most often a file in the same directory. */
  Path sibling(Path file) {
    var siblings = paths("file").stream()
        .filter(path -> path.getParent().equals(file.getParent()) && !path.equals(file))
        .toList();
    return siblings.isEmpty() || percent(15) ? file() : of(siblings);
  }

  /** Most often a name in a directory. */
  Path destination() {
    return percent(25) ? path() : under(existing("dir"));
  }

  String malformed() {
    return of(MALFORMED);
  }

  private Path existing(String kind) {
    List<Path> paths = paths(kind);
    return paths.isEmpty() ? under(new Path("/")) : of(paths);
  }

  private List<Path> paths(String kind) {
    return tree.keySet().stream()
        .filter(path -> tree.get(path).startsWith(kind))
        .map(Path::new)
        .toList();
  }

  /** An odd name comes first: HDFS would keep the parents of one that it then refuses. */
  private Path under(Path parent) {
    Path child = new Path(parent, of(percent(96) ? NAMES : ODD_NAMES));
    return percent(85) ? child : new Path(child, of(NAMES));
  }
}
