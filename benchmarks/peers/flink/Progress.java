import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.Metric;
import org.apache.flink.metrics.MetricConfig;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.metrics.reporter.MetricReporter;
import org.apache.flink.metrics.reporter.MetricReporterFactory;

/**
 * Notes, as a job runs, how many records its source has read and how much CPU the process has used.
 *
 * <p>Back pressure keeps the source within a few buffers of the sink, so its count is the whole job's.
 * Linux only.
 */
public class Progress implements MetricReporter, MetricReporterFactory {
    private static final double TICKS_A_SECOND = 100; // Fixed for /proc, whatever the kernel's own rate.
    private static final List<String> LINES = new ArrayList<>();
    private static final List<Path> COMPILERS = compilerThreads();
    private static volatile Counter read;

    /** Each line has the records, the CPU seconds, and the JIT compilers' part of those. The last is of now. */
    static synchronized void write(Path file) throws IOException {
        note();
        Files.write(file, LINES);
    }

    @Override
    public void notifyOfAddedMetric(Metric metric, String name, MetricGroup group) {
        String operator = group.getAllVariables().getOrDefault("<operator_name>", "");
        if (name.equals("numRecordsIn") && operator.startsWith("Source:")) {
            if (read != null) {
                System.err.println("the plan reads its input twice, so no one count is the job's progress");
                Runtime.getRuntime().halt(1);
            }
            read = (Counter) metric;
            Executors.newSingleThreadScheduledExecutor()
                .scheduleAtFixedRate(Progress::note, 0, 100, TimeUnit.MILLISECONDS);
        }
    }

    private static synchronized void note() {
        double compiling = COMPILERS.stream().mapToDouble(Progress::cpuSeconds).sum();
        LINES.add(read.getCount() + " " + cpuSeconds(Path.of("/proc/self")) + " " + compiling);
    }

    private static double cpuSeconds(Path task) {
        String stat = text(task.resolve("stat"));
        String[] afterName = stat.substring(stat.lastIndexOf(')') + 2).split(" ");
        return (Long.parseLong(afterName[11]) + Long.parseLong(afterName[12])) / TICKS_A_SECOND;
    }

    private static List<Path> compilerThreads() {
        List<Path> found = new ArrayList<>();
        try (DirectoryStream<Path> threads = Files.newDirectoryStream(Path.of("/proc/self/task"))) {
            for (Path thread : threads) {
                try {
                    if (Files.readString(thread.resolve("comm")).contains("Compiler")) {
                        found.add(thread);
                    }
                } catch (IOException ended) {
                    // It was no compiler, as those stay.
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return found;
    }

    private static String text(Path file) {
        try {
            return Files.readString(file);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    @Override
    public MetricReporter createMetricReporter(Properties properties) {
        return this;
    }

    @Override
    public void notifyOfRemovedMetric(Metric metric, String name, MetricGroup group) {}

    @Override
    public void open(MetricConfig config) {}

    @Override
    public void close() {}
}
