// Singular values and eigenvalues by Jacobi's rotations, on the teams of small_matrices.cu.

// A round-robin tournament: the pairs of one round share no column, and all have met after rounds() of them.
struct Tournament {
    int n;

    int pairs() const {
        return (n + 1) / 2;
    }

    int rounds() const {
        return 2 * pairs() - 1;
    }

    // False for the column that sits a round out.
    bool pair(int round, int number, int &p, int &q) const {
        int a = round + number, b = round - number;
        a -= a >= rounds() ? rounds() : 0;
        b = number == 0 ? rounds() : b < 0 ? b + rounds() : b;
        p = smaller(a, b);
        q = larger(a, b);
        return q < n;
    }
};

// The one that makes the symmetric matrix (pp, pq; pq, qq) diagonal.
template <class T> struct Rotation {
    T sine, half_tangent;

    static Rotation clearing(T pp, T qq, T pq) {
        T ratio = (qq - pp) / (2 * pq),
          tangent = copysign((T)1, ratio) / (fabs(ratio) + sqrt(1 + ratio * ratio));
        T secant = sqrt(1 + tangent * tangent);
        return {tangent / secant, tangent / (1 + secant)};
    }

    // Written as small corrections, since a rounded cosine would let lengths drift over hundreds of
    // rotations.
    void apply(T &p, T &q) const {
        T old = p;
        p -= sine * (q + half_tangent * old);
        q += sine * (old - half_tangent * q);
    }
};

// Brings the largest element near 1, and gives the divisor. A matrix that is not finite is reported and
// cleared.
template <class T, class Members> T normalise(const Members &team, const Arguments &args, Matrix<T> a) {
    T largest = 0;
    for (int j = 0; j < args.n; j++)
        team.each_row(0, args.m, [&](int i) { largest = Maximum::fold(largest, fabs(a(i, j))); });
    largest = team.template across_group<Maximum>(largest);
    if (team.member == 0 && !isfinite(largest)) report_matrix(args.flaw, team.number);
    T scale = scale_for(largest);
    team.meet();
    team.each_column(0, args.n, [&](int j) {
        team.each_row(0, args.m, [&](int i) { a(i, j) = isfinite(largest) ? a(i, j) / scale : 0; });
    });
    team.meet();
    return scale;
}

// Puts the columns in `order` by ascending `keys`, and finds the sign that each column of v is to have.
template <class T, class Members>
void arrange(const Members &team, const Arguments &args, const T *keys, Matrix<T> v, int *order, T *signs) {
    const int n = args.n;
    team.each(n, [&](int j) {
        int place = 0;
        for (int other = 0; other < n; other++)
            place += keys[other] < keys[j] || (keys[other] == keys[j] && other < j);
        order[place] = j;
        if (!args.out[1]) return;
        T largest = 0;
        for (int i = 0; i < n; i++) largest = larger(largest, fabs(v(i, j)));
        int leading = 0;
        while (fabs(v(leading, j)) < (T)args.leading_share * largest) leading++;
        signs[place] = copysign((T)1, v(leading, j));
    });
    team.meet();
}

SMALL_MATRIX_KERNEL(small_eigh) {
    await_predecessor();
    Team<Given> team(args);
    if (team.number >= args.count) return;
    const int n = args.n, v_rows = args.out[1] ? n : 0;
    const Tournament tournament = {n};
    Matrix<T> a = team.take(n, n), v = team.take(n, n);
    Rotation<T> *rotations = (Rotation<T> *)team.take(n + 1);
    T *values = team.take(n), *signs = team.take(n);
    int *order = (int *)team.take(n);
    team.load(a, args.a, team.number, n, n);
    team.each_column(0, n, [&](int j) {
        team.each_row(0, n, [&](int i) {
            if (i < j) a(i, j) = a(j, i);
            v(i, j) = i == j;
        });
    });
    team.meet();
    T scale = normalise(team, args, a);

    bool has_rotated = true;
    for (int sweep = 0; has_rotated && sweep < MOST_SWEEPS; sweep++) {
        has_rotated = false;
        for (int round = 0, p, q; round < tournament.rounds(); round++) {
            team.each_column(0, tournament.pairs(), [&](int number) {
                if (!tournament.pair(round, number, p, q)) return;
                T pp = a(p, p), qq = a(q, q), pq = a(q, p);
                bool rotates = fabs(pq) > ROUNDING<T> * larger<T>(sqrt(fabs(pp * qq)) / 2, ROUNDING<T>);
                Rotation<T> rotation = rotates ? Rotation<T>::clearing(pp, qq, pq) : Rotation<T>{};
                team.meet_group();
                if (team.lane == 0) rotations[number] = rotation;
                if (!rotates) return;
                has_rotated = true;
                team.each_row(0, n, [&](int i) { rotation.apply(a(i, p), a(i, q)); });
                team.each_row(0, v_rows, [&](int i) { rotation.apply(v(i, p), v(i, q)); });
            });
            team.meet();
            team.each_column(0, tournament.pairs(), [&](int number) {
                if (!tournament.pair(round, number, p, q) || rotations[number].sine == 0) return;
                const Rotation<T> rotation = rotations[number];
                team.each_row(0, n, [&](int j) {
                    rotation.apply(a(p, j), a(q, j));
                    if (j == p || j == q) a(p + q - j, j) = 0;
                });
            });
            team.meet();
        }
        has_rotated = team.meet(has_rotated);
    }
    if (has_rotated && team.member == 0) report_matrix(args.unconverged, team.number);

    team.each(n, [&](int j) { values[j] = a(j, j); });
    team.meet();
    arrange(team, args, values, v, order, signs);
    team.store(args.out[0], n, 1, [&](int i, int) { return values[order[i]] * scale; });
    if (v_rows) team.store(args.out[1], n, n, [&](int i, int j) { return v(i, order[j]) * signs[j]; });
}

// Rotates pairs of columns until all are orthogonal, and so are u times the values. A QR then makes u of
// them, which unlike a division also serves where a value is zero.
SMALL_MATRIX_KERNEL(small_svd) {
    await_predecessor();
    Team<Given> team(args);
    if (team.number >= args.count) return;
    const int m = args.m, n = args.n, v_rows = args.out[1] ? n : 0;
    const Tournament tournament = {n};
    Matrix<T> a = team.take(m, n), sorted = team.take(m, n), v = team.take(n, n);
    T *negated_values = team.take(n), *signs = team.take(n);
    int *order = (int *)team.take(n);
    team.each_column(0, n, [&](int j) { team.each_row(0, n, [&](int i) { v(i, j) = i == j; }); });
    team.load(a, args.a, team.number, m, n);
    T scale = normalise(team, args, a);
    auto dot = [&](int p, int q) {
        return team.template over_rows<Sum>(0, m, [&](int i) { return a(i, p) * a(i, q); });
    };

    const T tolerance = ROUNDING<T> * sqrt((T)m), negligible = ROUNDING<T> * ROUNDING<T>;
    bool has_rotated = true;
    for (int sweep = 0; has_rotated && sweep < MOST_SWEEPS; sweep++) {
        has_rotated = false;
        for (int round = 0, p, q; round < tournament.rounds(); round++) {
            team.each_column(0, tournament.pairs(), [&](int number) {
                if (!tournament.pair(round, number, p, q)) return;
                T pp = dot(p, p), qq = dot(q, q), pq = dot(p, q);
                if (smaller(pp, qq) < negligible * negligible || fabs(pq) <= tolerance * sqrt(pp) * sqrt(qq))
                    return;
                const Rotation<T> rotation = Rotation<T>::clearing(pp, qq, pq);
                has_rotated |= rotation.sine != 0;
                team.each_row(0, m, [&](int i) { rotation.apply(a(i, p), a(i, q)); });
                team.each_row(0, v_rows, [&](int i) { rotation.apply(v(i, p), v(i, q)); });
            });
            team.meet();
        }
        has_rotated = team.meet(has_rotated);
    }
    if (has_rotated && team.member == 0) report_matrix(args.unconverged, team.number);

    team.each_column(0, n, [&](int j) {
        T length = sqrt(dot(j, j));
        if (team.lane == 0) negated_values[j] = -length;
    });
    team.meet();
    arrange(team, args, negated_values, v, order, signs);
    team.store(args.out[0], n, 1, [&](int i, int) { return -negated_values[order[i]] * scale; });
    if (!v_rows) return;
    team.store(args.out[1], n, n, [&](int i, int j) { return v(i, order[j]) * signs[j]; });
    team.each_column(0, n,
                     [&](int j) { team.each_row(0, m, [&](int i) { sorted(i, j) = a(i, order[j]); }); });
    team.meet();
    const Reflections<T> qr(team, sorted, m, n);
    qr.form_q(team, a);
    team.store(args.out[2], m, n,
               [&](int i, int j) { return a(i, j) * (qr.diagonal[j] < 0 ? -signs[j] : signs[j]); });
}
