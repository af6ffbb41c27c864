import com.amazon.randomcutforest.config.ForestMode;
import com.amazon.randomcutforest.config.ImputationMethod;
import com.amazon.randomcutforest.config.TransformMethod;
import com.amazon.randomcutforest.parkservices.ThresholdedRandomCutForest;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;

/** Reads lines of "seconds value" and prints each one's anomaly grade. An empty line starts a new series. */
public class Grades {
    // The defaults of OpenSearch's anomaly-detection plugin: see its TimeSeriesSettings, ADColdStart and
    // AnomalyDetector.getDefaultRule.
    static final int TREES = 50, SAMPLE_SIZE = 256, SHINGLE_SIZE = 8, MIN_SAMPLES = 32;
    static final double DECAY = 1.0 / (10 * SAMPLE_SIZE), ANOMALY_RATE = 0.005, IGNORED_RATIO = 0.2;

    static ThresholdedRandomCutForest newDetector(long seed) {
        return ThresholdedRandomCutForest.builder()
                .randomSeed(seed)
                .numberOfTrees(TREES)
                .sampleSize(SAMPLE_SIZE)
                .timeDecay(DECAY)
                .outputAfter(MIN_SAMPLES)
                .initialAcceptFraction((double) MIN_SAMPLES / SAMPLE_SIZE)
                .boundingBoxCacheFraction(1) // as in its historical analysis: more memory, for speed
                .dimensions(SHINGLE_SIZE)
                .shingleSize(SHINGLE_SIZE)
                .internalShinglingEnabled(true)
                .forestMode(ForestMode.STREAMING_IMPUTE)
                .imputationMethod(ImputationMethod.PREVIOUS)
                .transformMethod(TransformMethod.NORMALIZE)
                .transformDecay(DECAY)
                .anomalyRate(ANOMALY_RATE)
                .autoAdjust(true)
                .alertOnce(true)
                .ignoreNearExpectedFromAboveByRatio(new double[] {IGNORED_RATIO})
                .ignoreNearExpectedFromBelowByRatio(new double[] {IGNORED_RATIO})
                .build();
    }

    public static void main(String[] arguments) throws IOException {
        long seed = Long.parseLong(arguments[0]);
        var detector = newDetector(seed);
        try (var in = new BufferedReader(new InputStreamReader(System.in)); var out = new PrintWriter(System.out)) {
            for (String line; (line = in.readLine()) != null; ) {
                if (line.isEmpty()) {
                    detector = newDetector(seed);
                    continue;
                }
                String[] words = line.split(" ");
                double[] point = {Double.parseDouble(words[1])};
                out.println(detector.process(point, Long.parseLong(words[0])).getAnomalyGrade());
            }
        }
    }
}
