package differential;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.List;
import java.util.function.Supplier;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.Options.Rename;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DFSOutputStream;
import org.apache.hadoop.io.IOUtils;
import support.Clients;

/** Makes the operations that change the tree, if they succeed. */
final class Changes {
  private static final String DONE = "done";
  /** How many files stay open across other operations. */
  private static final int STREAMS = 2;
  private static final List<String> GROUPS = List.of("supergroup", "daemon", "nogroup", "staff");

  private final Choices choose;

  Changes(Choices choose) {
    this.choose = choose;
  }

  /** Some come more than once, so that the tree grows. */
  List<Supplier<Operation>> all() {
    return List.of(
        this::mkdir, this::mkdir, this::mkdir, this::create, this::create, this::create,
        this::create, this::append, this::append, this::close, this::truncate, this::concat,
        this::recoverLease, this::rename, this::rename, this::rename2, this::rename2, this::delete,
        this::chmod, this::chown, this::setTimes, this::setTimes, this::setReplication,
        this::setPolicy, this::malformed);
  }

  private Operation operation(String name, List<?> arguments, Operation.Body body) {
    return new Operation(name, choose.user(), true, arguments, body);
  }

  private Operation mkdir() {
    Path path = choose.destination();
    FsPermission mode = choose.mode();
    return choose.percent(60)
        ? operation("mkdirs", List.of(path, mode), (fs, side) -> fs.mkdirs(path, mode))
        : operation("mkdir", List.of(path, mode), (fs, side) -> fs.mkdir(path, mode));
  }

  /** What a new writer does: it closes the file, or flushes it and stays as stream `slot`. */
  private record Writing(byte[] bytes, int slot) {
    Object on(FSDataOutputStream out, Side side) throws IOException {
      out.write(bytes);
      if (slot < STREAMS && side.streams.putIfAbsent(slot, out) == null) {
        out.hflush();
        return "open";
      }
      out.close();
      return DONE;
    }

    @Override
    public String toString() {
      return bytes.length + " bytes";
    }
  }

  private Writing writing() {
    byte[] bytes = Clients.bytes(choose.below(1 << 30), choose.length());
    return new Writing(bytes, choose.below(5 * STREAMS));
  }

  private Operation create() {
    Path path = choose.destination();
    FsPermission mode = choose.mode();
    short copies = choose.replication();
    long block = choose.percent(97) ? choose.of(List.of(1024, 2048, 1 << 20)) : 512;
    var flags = choose.of(List.of(
        EnumSet.of(CreateFlag.CREATE), EnumSet.of(CreateFlag.CREATE, CreateFlag.OVERWRITE)));
    boolean parents = choose.percent(70);
    Writing writing = writing();
    var arguments = List.of(path, mode, flags, copies, block, writing);
    return operation(parents ? "create" : "createNonRecursive", arguments, (fs, side) -> writing.on(
        parents
            ? fs.create(path, mode, flags, 4096, copies, block, null)
            : fs.createNonRecursive(path, mode, flags, 4096, copies, block, null),
        side));
  }

  private Operation append() {
    Path path = choose.file();
    var flags = choose.percent(80)
        ? EnumSet.of(CreateFlag.APPEND)
        : EnumSet.of(CreateFlag.APPEND, CreateFlag.NEW_BLOCK);
    Writing writing = writing();
    return operation("append", List.of(path, flags, writing), (fs, side) ->
        writing.on(fs.append(path, flags, 4096, null), side));
  }

  private static long fileId(FSDataOutputStream out) {
    return ((DFSOutputStream) out.getWrappedStream()).getFileId();
  }

  private Operation close() {
    int slot = choose.below(STREAMS);
    return operation("close", List.of(slot), (fs, side) -> {
      FSDataOutputStream out = side.streams.remove(slot);
      if (out == null) {
        return "no stream";
      }
      if (side.admin().exists(Side.byId(fileId(out)))) {
        out.close();
        return DONE;
      }
      // How this fails depends on whether the DataNode has dropped the block yet.
      IOUtils.closeStream(out);
      return "deleted";
    });
  }

  /** HDFS answers false to this and to recoverLease, and finishes in the background. */
  private Operation truncate() {
    Path path = choose.file();
    int length = choose.percent(97) ? choose.length() : -1;
    return operation("truncate", List.of(path, length), (fs, side) -> {
      fs.truncate(path, length);
      Clients.awaitClosed(side.admin(), path);
      return DONE;
    });
  }

  private Operation recoverLease() {
    Path path = choose.file();
    return operation("recoverLease", List.of(path), (fs, side) -> {
      fs.recoverLease(path);
      Clients.awaitClosed(side.admin(), path);
      long id = side.admin().getClient().getFileInfo(path.toString()).getFileId();
      side.streams.values().removeIf(out -> fileId(out) == id);
      return DONE;
    });
  }

  private Operation concat() {
    Path target = choose.file();
    var paths = new ArrayList<>(List.of(target));
    for (int count = choose.of(List.of(0, 1, 1, 1, 1, 1, 2, 2)); count > 0; count--) {
      paths.add(choose.sibling(target));
    }
    return operation("concat", paths, (fs, side) -> {
      fs.concat(target, paths.stream().skip(1).toArray(Path[]::new));
      return DONE;
    });
  }

  private Operation rename() {
    Path from = choose.path();
    Path to = choose.destination();
    return operation("rename", List.of(from, to), (fs, side) -> fs.rename(from, to));
  }

  private Operation rename2() {
    Path from = choose.path();
    Path to = choose.destination();
    Rename option = choose.of(List.of(Rename.NONE, Rename.OVERWRITE, Rename.TO_TRASH));
    return operation("rename2", List.of(from, to, option), (fs, side) -> {
      fs.rename(from, to, option);
      return DONE;
    });
  }

  private Operation delete() {
    Path path = choose.path();
    boolean recursive = choose.percent(50);
    return operation("delete", List.of(path, recursive), (fs, side) -> fs.delete(path, recursive));
  }

  private Operation chmod() {
    Path path = choose.path();
    FsPermission mode = choose.mode();
    return operation("setPermission", List.of(path, mode), (fs, side) -> {
      fs.setPermission(path, mode);
      return DONE;
    });
  }

  private Operation chown() {
    Path path = choose.path();
    String owner = choose.percent(50) ? choose.of(Side.USERS) : null;
    String group = owner == null || choose.percent(50) ? choose.of(GROUPS) : null;
    return operation("setOwner", Arrays.asList(path, owner, group), (fs, side) -> {
      fs.setOwner(path, owner, group);
      return DONE;
    });
  }

  private Operation setTimes() {
    Path path = choose.path();
    long modified = choose.percent(85) ? choose.below(Side.CHOSEN_TIMES) : -1;
    long accessed = choose.percent(50) ? choose.below(Side.CHOSEN_TIMES) : -1;
    return operation("setTimes", List.of(path, modified, accessed), (fs, side) -> {
      fs.setTimes(path, modified, accessed);
      return accessed == -1 ? DONE : Side.time(fs.getFileStatus(path).getAccessTime());
    });
  }

  private Operation setReplication() {
    Path path = choose.file();
    short copies = choose.replication();
    return operation("setReplication", List.of(path, copies), (fs, side) ->
        fs.setReplication(path, copies));
  }

  /** Not COLD, under which HDFS cannot write without an archive disk. */
  private Operation setPolicy() {
    Path path = choose.path();
    if (choose.percent(25)) {
      return operation("unsetStoragePolicy", List.of(path), (fs, side) -> {
        fs.unsetStoragePolicy(path);
        return DONE;
      });
    }
    String policy = choose.of(List.of("HOT", "warm", "ONE_SSD", "ALL_SSD", "TEPID"));
    return operation("setStoragePolicy", List.of(path, policy), (fs, side) -> {
      fs.setStoragePolicy(path, policy);
      return DONE;
    });
  }

  /** Goes below FileSystem, which would mend or refuse the path by itself. */
  private Operation malformed() {
    String bad = choose.malformed();
    Path good = choose.path();
    return switch (choose.below(4)) {
      case 0 -> operation("rawStat", List.of(bad), (fs, side) -> fs.getClient().exists(bad));
      case 1 -> operation("rawMkdirs", List.of(bad), (fs, side) ->
          fs.getClient().mkdirs(bad, null, true));
      case 2 -> operation("rawCreate", List.of(bad), (fs, side) -> {
        fs.getClient().create(bad, false).close();
        return DONE;
      });
      default -> operation("rawRename", List.of(good, bad), (fs, side) -> {
        fs.getClient().rename(good.toString(), bad, Rename.NONE);
        return DONE;
      });
    };
  }
}
