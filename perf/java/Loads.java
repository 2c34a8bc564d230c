import java.io.IOException;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;

/** The bodies of the streams, with the shapes of {@code src/workloads}. */
record Loads(FileSystem fs, Files files, Stream.Scatter order, long[] logLengths) {
  private static final int CALL_BYTES = 128 << 10;
  private static final int RECORD_BYTES = 1 << 10;
  private static final int PAGE_BYTES = Files.PAGE_BYTES;
  private static final int LIST_PAGE = 1000;
  private static final String RENAMED = ".done";

  private interface Step {
    void run(long step) throws IOException;
  }

  void run(String load, Stream stream) throws IOException {
    byte[] page = Files.buffer(PAGE_BYTES);
    switch (load) {
      case "Write" -> write(stream);
      case "Read" -> read(stream, files.len());
      case "Reread" -> {
        while (!stream.isLate()) {
          read(stream, files.len());
        }
      }
      case "Randread" -> readPages(stream, page);
      case "WriteEach" -> each(stream, file -> writeSmall(file, page));
      case "ReadEach" -> each(stream, step -> readSmall(order.nth(step), page));
      case "Stat" -> each(stream, step -> stat(order.nth(step)));
      case "Open" -> each(stream, step -> open(order.nth(step)).close());
      case "Rename" ->
          each(stream, file -> must(fs.rename(files.path(file), files.path(file, RENAMED)), file));
      case "Delete" -> each(stream, file -> must(fs.delete(files.path(file, RENAMED), false), file));
      case "List" -> list(stream);
      case "Hsync" -> append(stream, page);
      case "ReadLog" -> read(stream, logLengths[stream.index]);
      case "Remove" -> fs.delete(files.path(0).getParent().getParent().getParent(), true);
      default -> throw new IllegalArgumentException("no such load: " + load);
    }
  }

  private static void each(Stream stream, Step body) throws IOException {
    for (long step; (step = stream.takeStep()) >= 0; stream.record(1)) {
      body.run(step);
    }
  }

  private void must(boolean succeeded, long file) throws IOException {
    if (!succeeded) {
      throw new IOException("a call on " + files.path(file) + " gave false");
    }
  }

  private void write(Stream stream) throws IOException {
    byte[] buffer = Files.buffer(CALL_BYTES);
    try (var out = fs.create(files.path(stream.index), false)) {
      for (long offset = 0; offset < files.len(); offset += CALL_BYTES) {
        files.tag(stream.index, offset, buffer);
        out.write(buffer);
        stream.record(CALL_BYTES);
      }
    }
    stream.record(0);
  }

  private void read(Stream stream, long len) throws IOException {
    byte[] buffer = new byte[CALL_BYTES];
    long offset = 0;
    try (var in = fs.open(files.path(stream.index))) {
      for (int count; (count = in.readNBytes(buffer, 0, CALL_BYTES)) > 0; offset += count) {
        files.check(stream.index, offset, buffer, count);
        stream.record(count);
      }
      stream.shortCircuitBytes += shortCircuitBytes(in);
    }
    files.checkLen(stream.index, offset, len);
  }

  private void readPages(Stream stream, byte[] page) throws IOException {
    var readers = new FSDataInputStream[(int) files.count()];
    for (int file = 0; file < readers.length; file++) {
      readers[file] = open(file);
    }
    stream.skip();
    each(
        stream,
        step -> {
          long position = order.nth(step) * PAGE_BYTES;
          long file = position / files.len();
          long offset = position % files.len();
          readers[(int) file].readFully(offset, page);
          files.check(file, offset, page, PAGE_BYTES);
        });
    for (var reader : readers) {
      stream.shortCircuitBytes += shortCircuitBytes(reader);
      reader.close();
    }
  }

  private static long shortCircuitBytes(FSDataInputStream in) {
    return ((HdfsDataInputStream) in).getReadStatistics().getTotalShortCircuitBytesRead();
  }

  private void writeSmall(long file, byte[] page) throws IOException {
    try (var out = fs.create(files.path(file), false)) {
      files.tag(file, 0, page);
      out.write(page, 0, (int) files.len());
    }
  }

  private void readSmall(long file, byte[] page) throws IOException {
    try (var in = open(file)) {
      in.readFully(page);
    }
    files.check(file, 0, page, PAGE_BYTES);
  }

  private void stat(long file) throws IOException {
    files.checkLen(file, fs.getFileStatus(files.path(file)).getLen(), files.len());
  }

  private FSDataInputStream open(long file) throws IOException {
    var in = (HdfsDataInputStream) fs.open(files.path(file));
    files.checkLen(file, in.getVisibleLength(), files.len());
    return in;
  }

  /** Checks the last name of each page, which shows any entry that was skipped or repeated. */
  private void list(Stream stream) throws IOException {
    var directory = files.path(0).getParent();
    while (!stream.isLate()) {
      var entries = fs.listStatusIterator(directory);
      for (long seen = 0; seen < files.count() && !stream.isLate(); ) {
        long count = Math.min(LIST_PAGE, files.count() - seen);
        for (int skipped = 1; skipped < count; skipped++) {
          entries.next();
        }
        seen += count;
        if (!entries.next().getPath().getName().equals(Files.name(seen - 1))
            || seen == files.count() && entries.hasNext()) {
          throw new IOException(directory + " is listed wrongly at entry " + seen);
        }
        stream.record(count);
      }
    }
  }

  private void append(Stream stream, byte[] page) throws IOException {
    long len = 0;
    try (var out = fs.create(files.path(stream.index), false)) {
      for (stream.skip(); !stream.isLate(); len += RECORD_BYTES) {
        int within = (int) (len % PAGE_BYTES);
        files.tag(stream.index, len - within, page);
        out.write(page, within, RECORD_BYTES);
        out.hsync();
        stream.record(1);
      }
    }
    logLengths[stream.index] = len;
  }
}
