package differential;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Supplier;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;
import org.apache.hadoop.util.functional.RemoteIterators;
import support.Clients;

/** Makes the operations that change nothing. */
final class Reads {
  private final Choices choose;

  Reads(Choices choose) {
    this.choose = choose;
  }

  List<Supplier<Operation>> all() {
    return List.of(
        this::stat, this::list, this::listLocated, this::listBatch, this::summary, this::access,
        this::read, this::read, this::readRange, this::locate, this::checksum, this::isClosed,
        this::usage, this::statById, this::policy, this::unusedFeature);
  }

  private Operation operation(String name, List<?> arguments, Operation.Body body) {
    return new Operation(name, choose.user(), false, arguments, body);
  }

  private static String entry(FileStatus status) {
    return Side.path(status) + " " + Side.describe(status);
  }

  private static List<String> ranges(BlockLocation[] blocks) {
    return blocks == null
        ? null
        : Arrays.stream(blocks).map(block -> block.getOffset() + "+" + block.getLength()).toList();
  }

  private static String digest(byte[] bytes) {
    return bytes.length + " bytes, hash " + Arrays.hashCode(bytes);
  }

  private Operation stat() {
    Path path = choose.path();
    return operation("stat", List.of(path), (fs, side) -> entry(fs.getFileStatus(path)));
  }

  private Operation list() {
    Path path = choose.path();
    return operation("list", List.of(path), (fs, side) ->
        Arrays.stream(fs.listStatus(path)).map(Reads::entry).toList());
  }

  private Operation listLocated() {
    Path path = choose.path();
    return operation("listLocated", List.of(path), (fs, side) -> {
      var entries = new ArrayList<String>();
      for (LocatedFileStatus status : RemoteIterators.toList(fs.listLocatedStatus(path))) {
        // The length of a block that is being written is only a hint.
        boolean isSettled = status.isFile() && side.admin().isFileClosed(status.getPath());
        entries.add(entry(status) + (isSettled ? ranges(status.getBlockLocations()) : ""));
      }
      return entries;
    });
  }

  private Operation listBatch() {
    var paths = List.of(choose.path(), choose.path(), choose.path());
    return operation("listBatch", paths, (fs, side) -> {
      var parts = new ArrayList<Object>();
      for (var part : RemoteIterators.toList(fs.batchedListStatusIterator(paths))) {
        try {
          parts.add(part.get().stream().map(Reads::entry).toList());
        } catch (IOException failure) {
          parts.add(Clients.className(failure));
        }
      }
      return parts;
    });
  }

  private Operation summary() {
    Path path = choose.path();
    return operation("summary", List.of(path), (fs, side) -> {
      var sum = fs.getContentSummary(path);
      return List.of(
          sum.getDirectoryCount(), sum.getFileCount(), sum.getLength(), sum.getQuota(),
          // HDFS charges a whole block for one that is being written.
          side.streams.isEmpty() ? sum.getSpaceConsumed() : "");
    });
  }

  private Operation usage() {
    Path path = choose.path();
    String user = path.isRoot() ? Side.SUPERUSER : choose.user();
    return new Operation("quotaUsage", user, false, List.of(path), (fs, side) -> {
      // HDFS lets a sticky bit anywhere below the path refuse this read.
      boolean hasSticky = side.tree().values().stream().anyMatch(it -> it.matches("dir .{8}[tT].*"));
      var usage = (hasSticky ? side.admin() : fs).getQuotaUsage(path);
      return List.of(usage.getFileAndDirectoryCount(), usage.getQuota(), usage.getSpaceQuota());
    });
  }

  private Operation statById() {
    Path path = choose.path();
    return operation("statById", List.of(path), (fs, side) -> {
      long id = ((HdfsFileStatus) side.admin().getFileStatus(path)).getFileId();
      return Side.describe(fs.getFileStatus(Side.byId(id)));
    });
  }

  private Operation access() {
    Path path = choose.path();
    FsAction action = choose.of(List.of(FsAction.values()));
    return operation("access", List.of(path, action), (fs, side) -> {
      fs.access(path, action);
      return "allowed";
    });
  }

  private Operation read() {
    Path path = choose.file();
    return operation("read", List.of(path), (fs, side) -> digest(Clients.read(fs, path)));
  }

  private Operation readRange() {
    Path path = choose.file();
    int offset = choose.length();
    int length = choose.below(1500);
    return operation("readRange", List.of(path, offset, length), (fs, side) -> {
      try (var in = fs.open(path)) {
        byte[] bytes = new byte[length];
        in.readFully(offset, bytes);
        return digest(bytes);
      }
    });
  }

  private Operation locate() {
    Path path = choose.file();
    int offset = choose.percent(95) ? choose.length() : -1;
    int length = choose.percent(95) ? choose.length() : -1;
    return operation("locate", List.of(path, offset, length), (fs, side) -> {
      var blocks = ranges(fs.getFileBlockLocations(path, offset, length));
      return side.admin().isFileClosed(path) ? blocks : "open";
    });
  }

  private Operation checksum() {
    Path path = choose.file();
    return operation("checksum", List.of(path), (fs, side) -> fs.getFileChecksum(path));
  }

  private Operation isClosed() {
    Path path = choose.file();
    return operation("isFileClosed", List.of(path), (fs, side) -> fs.isFileClosed(path));
  }

  private Operation policy() {
    Path path = choose.path();
    return operation("getStoragePolicy", List.of(path), (fs, side) ->
        fs.getStoragePolicy(path).toString());
  }

  /** Asks about a feature that no file here uses. */
  private Operation unusedFeature() {
    Path path = choose.path();
    var paths = List.of(path);
    return switch (choose.below(6)) {
      case 0 -> operation("getAclStatus", paths, (fs, side) -> fs.getAclStatus(path));
      case 1 -> operation("getXAttrs", paths, (fs, side) -> fs.getXAttrs(path));
      case 2 -> operation("listXAttrs", paths, (fs, side) -> fs.listXAttrs(path));
      case 3 -> operation("getEZForPath", paths, (fs, side) -> fs.getEZForPath(path));
      case 4 -> operation("getEnclosingRoot", paths, (fs, side) -> fs.getEnclosingRoot(path));
      default -> operation("getEcPolicy", paths, (fs, side) -> fs.getErasureCodingPolicy(path));
    };
  }
}
