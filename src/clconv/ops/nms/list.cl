// Lists the kept boxes of all rows as (image, class, box). A work-item writes one, and finds its row by binary search
// in `ends`, the running total of the rows' counts.
kernel void list_boxes(const global int *kept, long kept_offset, const global long *ends, long ends_offset,
                       global long *y, long y_offset, long rows, int classes, int capacity, long total) {
    const long index = get_global_id(0);
    if (index >= total) return;
    long row = 0, last = rows - 1;
    while (row < last) {
        const long middle = (row + last) / 2;
        if (ends[ends_offset + middle] > index) last = middle;
        else row = middle + 1;
    }
    const long place = index - (row ? ends[ends_offset + max(row - 1, 0L)] : 0);
    y += y_offset + 3 * index;
    y[0] = row / classes;
    y[1] = row % classes;
    y[2] = kept[kept_offset + row * capacity + clamp(place, 0L, capacity - 1L)];
}
