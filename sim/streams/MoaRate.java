// MOA's test-then-train loop over rows in memory, for the benchmarks. It prints rows a CPU second.
// Arguments: a file of big-endian doubles (each row's features, then its class), features, classes,
// the learner with its options as MOA spells them, and the number of passes.

import com.yahoo.labs.samoa.instances.*;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.*;
import java.util.*;
import java.util.stream.IntStream;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.options.ClassOption;

public class MoaRate {
    public static void main(String[] arguments) throws Exception {
        int features = Integer.parseInt(arguments[1]), classes = Integer.parseInt(arguments[2]);
        List<Attribute> columns = new ArrayList<>();
        for (int at = 0; at < features; at++) columns.add(new Attribute("x" + at));
        columns.add(new Attribute("y", IntStream.range(0, classes).mapToObj(String::valueOf).toList()));
        InstancesHeader header = new InstancesHeader(new Instances("rows", columns, 0));
        header.setClassIndex(features);

        List<Instance> rows = new ArrayList<>();
        var numbers = ByteBuffer.wrap(Files.readAllBytes(Path.of(arguments[0]))).asDoubleBuffer();
        while (numbers.hasRemaining()) {
            double[] values = new double[features + 1];
            numbers.get(values);
            Instance row = new DenseInstance(1, values);
            row.setDataset(header);
            rows.add(row);
        }

        // Only this thread is timed, and the best pass counts, so the JVM's warm-up and collector are free.
        var clock = ManagementFactory.getThreadMXBean();
        long best = Long.MAX_VALUE, hits = 0;
        for (int pass = 0; pass < Integer.parseInt(arguments[4]); pass++) {
            var learner = (Classifier) ClassOption.cliStringToObject(arguments[3], Classifier.class, null);
            learner.setModelContext(header);
            learner.prepareForUse();
            hits = 0;
            long started = clock.getCurrentThreadCpuTime();
            for (Instance row : rows) {
                if (Utils.maxIndex(learner.getVotesForInstance(row)) == (int) row.classValue()) hits++;
                learner.trainOnInstance(row);
            }
            best = Math.min(best, clock.getCurrentThreadCpuTime() - started);
        }
        System.out.println(rows.size() * 1e9 / best + " " + (double) hits / rows.size());
    }
}
