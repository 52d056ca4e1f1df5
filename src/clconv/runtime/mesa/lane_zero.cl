// Zero, in a form that Mesa must assume to differ between work-items: it is read from private memory.
inline uint mesa_lane_zero(void) {
    volatile uint zeros[2];
    zeros[get_work_dim() & 1] = 0;
    return zeros[get_work_dim() & 1];
}

#line 1
