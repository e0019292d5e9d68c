import belfry.sdk.DataflowJob;
import belfry.sdk.ShardingContext;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

public final class Orders implements DataflowJob<Integer> {
    private final List<Integer> open = new ArrayList<>(Arrays.asList(1, 2, 3));

    @Override
    public List<Integer> fetchData(ShardingContext context) {
        return new ArrayList<>(open.subList(0, Math.min(2, open.size())));
    }

    @Override
    public void processData(ShardingContext context, List<Integer> orders) {
        System.out.println("shipped " + orders);
        open.removeAll(orders);
    }
}
