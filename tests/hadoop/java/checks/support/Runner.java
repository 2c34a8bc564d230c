package support;

import com.google.gson.Gson;
import java.io.PrintWriter;
import java.util.Map;
import org.apache.hadoop.util.StringUtils;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs JUnit: {@code Runner REPORT CLASS[#METHOD]...}. The report has a JSON line a case. */
public final class Runner implements TestExecutionListener {
  private final PrintWriter report;
  private final String suite;

  private Runner(PrintWriter report, String suite) {
    this.report = report;
    this.suite = suite;
  }

  public static void main(String[] args) throws Exception {
    try (var report = new PrintWriter(args[0])) {
      for (int i = 1; i < args.length; i++) {
        var selector = args[i].contains("#")
            ? DiscoverySelectors.selectMethod(args[i])
            : DiscoverySelectors.selectClass(args[i]);
        var request = LauncherDiscoveryRequestBuilder.request()
            .selectors(selector)
            .configurationParameter("junit.jupiter.execution.timeout.default", "3m");
        LauncherFactory.create().execute(request.build(), new Runner(report, args[i]));
      }
    }
    // Some of Hadoop's cases leave threads behind.
    System.exit(0);
  }

  @Override
  public void executionSkipped(TestIdentifier test, String reason) {
    record(test, "skipped", reason);
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    String outcome = switch (result.getStatus()) {
      case SUCCESSFUL -> "passed";
      case ABORTED -> "skipped";
      case FAILED -> "failed";
    };
    if (test.isTest() || !outcome.equals("passed")) {
      record(test, outcome, result.getThrowable().map(StringUtils::stringifyException).orElse(""));
    }
  }

  private void record(TestIdentifier test, String outcome, String detail) {
    var name = new StringBuilder(test.getSource().orElse(null) instanceof MethodSource method
        ? method.getMethodName()
        : test.getDisplayName());
    for (var segment : test.getUniqueIdObject().getSegments()) {
      if (segment.getType().endsWith("-invocation")) {
        name.append(segment.getValue());
      }
    }
    report.println(new Gson().toJson(
        Map.of("suite", suite, "name", name.toString(), "outcome", outcome, "detail", detail)));
    report.flush();
  }
}
