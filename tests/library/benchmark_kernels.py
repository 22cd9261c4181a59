"""Programs in the manner of public NumPy benchmarks, each with small inputs. None was adapted to the compiler."""

import numpy as np

KERNELS = {}
_rng = np.random.default_rng(0)


def rand(*shape, dtype=np.float64):
    return _rng.random(shape).astype(dtype)


def dominant(n):
    a = rand(n, n)
    return a @ a.T + n * np.eye(n)


def kernel(*args):
    def register(function):
        KERNELS[function.__name__] = function, args
        return function

    return register


@kernel(4, rand(12, 12), rand(12, 12))
def jacobi_2d(steps, A, B):
    for _ in range(1, steps):
        B[1:-1, 1:-1] = 0.2 * (A[1:-1, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:] + A[2:, 1:-1] + A[:-2, 1:-1])
        A[1:-1, 1:-1] = 0.2 * (B[1:-1, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:] + B[2:, 1:-1] + B[:-2, 1:-1])


@kernel(3, 10, rand(10, 10))
def seidel_2d(steps, N, A):
    for _ in range(steps - 1):
        for i in range(1, N - 1):
            A[i, 1:-1] += A[i - 1, :-2] + A[i - 1, 1:-1] + A[i - 1, 2:] + A[i, 2:] + A[i + 1, :-2] + A[i + 1, 2:]
            for j in range(1, N - 1):
                A[i, j] += A[i, j - 1]
                A[i, j] /= 9.0


@kernel(3, 10, rand(10, 10))
def alternating_directions(steps, N, u):
    v, p, q = (np.empty(u.shape, dtype=u.dtype) for _ in range(3))
    dx, dt = 1.0 / N, 1.0 / steps
    a = c = -dt / (dx * dx)
    b = 1.0 - 2 * a
    for _ in range(1, steps + 1):
        v[0, 1 : N - 1] = 1.0
        p[1 : N - 1, 0] = 0.0
        q[1 : N - 1, 0] = v[0, 1 : N - 1]
        for j in range(1, N - 1):
            p[1 : N - 1, j] = -c / (a * p[1 : N - 1, j - 1] + b)
            source = -a * u[j, 0 : N - 2] + (1.0 + 2.0 * a) * u[j, 1 : N - 1] - c * u[j, 2:N]
            q[1 : N - 1, j] = (source - a * q[1 : N - 1, j - 1]) / (a * p[1 : N - 1, j - 1] + b)
        v[N - 1, 1 : N - 1] = 1.0
        for j in range(N - 2, 0, -1):
            v[j, 1 : N - 1] = p[1 : N - 1, j] * v[j + 1, 1 : N - 1] + q[1 : N - 1, j]
        u[1:-1, 1:-1] = v[1:-1, 1:-1].T


@kernel(3, rand(9, 11), rand(9, 11), rand(9, 11), rand(3))
def fdtd_2d(steps, ex, ey, hz, source):
    for t in range(steps):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@kernel(dominant(10))
def cholesky(A):
    A[0, 0] = np.sqrt(A[0, 0])
    for i in range(1, A.shape[0]):
        for j in range(i):
            A[i, j] -= np.dot(A[i, :j], A[j, :j])
            A[i, j] /= A[j, j]
        A[i, i] -= np.dot(A[i, :i], A[i, :i])
        A[i, i] = np.sqrt(A[i, i])
    A[:] = np.linalg.cholesky(np.tril(A) @ np.tril(A).T) + np.triu(A, k=1)


@kernel(dominant(10), rand(10))
def lu_and_solve(A, b):
    x, y = np.zeros_like(b), np.zeros_like(b)
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] -= A[i, :j] @ A[:j, j]
            A[i, j] /= A[j, j]
        for j in range(i, A.shape[0]):
            A[i, j] -= A[i, :j] @ A[:i, j] if i == j else A[i, :i] @ A[:i, j]
    for i in range(A.shape[0]):
        y[i] = b[i] - A[i, :i] @ y[:i]
    for i in range(A.shape[0] - 1, -1, -1):
        x[i] = (y[i] - A[i, i + 1 :] @ x[i + 1 :]) / A[i, i]
    return x, y


@kernel(9, np.float64(12), rand(12, 9))
def correlation(M, float_n, data):
    mean = np.mean(data, axis=0)
    deviation = np.std(data, axis=0)
    deviation[deviation <= 0.1] = 1.0
    data -= mean
    data /= np.sqrt(float_n) * deviation
    corr = np.eye(M, dtype=data.dtype)
    for i in range(M - 1):
        corr[i + 1 : M, i] = corr[i, i + 1 : M] = data[:, i] @ data[:, i + 1 : M]
    return corr


@kernel(0.25, rand(10, 12))
def deriche(alpha, image):
    k = (1.0 - np.exp(-alpha)) ** 2 / (1.0 + alpha * np.exp(-alpha) - np.exp(2.0 * alpha))
    a2, b1, b2 = k * np.exp(-alpha) * (alpha - 1.0), 2.0 ** (-alpha), -np.exp(-2.0 * alpha)
    y1, y2 = np.empty_like(image), np.empty_like(image)
    y1[:, 0] = k * image[:, 0]
    y1[:, 1] = k * image[:, 1] + a2 * image[:, 0] + b1 * y1[:, 0]
    for j in range(2, image.shape[1]):
        y1[:, j] = k * image[:, j] + a2 * image[:, j - 1] + b1 * y1[:, j - 1] + b2 * y1[:, j - 2]
    y2[:, -1] = 0.0
    y2[:, -2] = a2 * image[:, -1]
    for j in range(image.shape[1] - 3, -1, -1):
        y2[:, j] = a2 * image[:, j + 1] + b1 * y2[:, j + 1] + b2 * y2[:, j + 2]
    return 1 * (y1 + y2)


@kernel(3, 4, 10, rand(3, 4, 10), rand(10, 10))
def doitgen(NR, NQ, NP, A, C4):
    A[:] = np.reshape(np.reshape(A, (NR, NQ, 1, NP)) @ C4, (NR, NQ, NP))


@kernel(rand(10) / 10)
def durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@kernel((rand(10, 10) * 99).astype(np.int32))
def floyd_warshall(path):
    for k in range(path.shape[0]):
        path[:] = np.minimum(path[:], np.add.outer(path[:, k], path[k, :]))


@kernel(1.5, 1.2, rand(10, 10), rand(10), rand(10), rand(10), rand(10))
def gemver(alpha, beta, A, u, v, x, y):
    A += np.outer(u, v) + np.outer(v, u)
    x += beta * y @ A + u
    return alpha * A @ x, (A @ x) @ A


@kernel(rand(12, 9))
def gram_schmidt(A):
    Q = np.zeros_like(A)
    R = np.zeros((A.shape[1], A.shape[1]), dtype=A.dtype)
    for k in range(A.shape[1]):
        R[k, k] = np.sqrt(np.dot(A[:, k], A[:, k]))
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, A.shape[1]):
            R[k, j] = np.dot(Q[:, k], A[:, j])
            A[:, j] -= Q[:, k] * R[k, j]
    return Q, R


def match(first, second):
    if first + second == 3:
        return 1
    return 0


@kernel(12, (np.arange(12, dtype=np.int32) + 1) % 4)
def nussinov(N, seq):
    table = np.zeros((N, N), np.int32)
    for i in range(N - 1, -1, -1):
        for j in range(i + 1, N):
            if j - 1 >= 0:
                table[i, j] = max(table[i, j], table[i, j - 1])
            if j - 1 >= 0 and i + 1 < N:
                table[i, j] = max(table[i, j], table[i + 1, j - 1] + (match(seq[i], seq[j]) if i < j - 1 else 0))
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])
    return table


@kernel(1.5, 1.2, rand(9, 9), rand(9, 11), rand(9, 11))
def symmetric_updates(alpha, beta, C, A, B):
    for i in range(A.shape[0]):
        C[i, : i + 1] *= beta
        for k in range(A.shape[1]):
            C[i, : i + 1] += A[: i + 1, k] * alpha * B[i, k] + B[: i + 1, k] * alpha * A[i, k]
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            B[i, j] += np.dot(C[i + 1 :, i], B[i + 1 :, j])
    B *= alpha


@kernel(rand(20), rand(20), rand(20), rand(20))
def arc_distance(theta_1, phi_1, theta_2, phi_2):
    h = np.sin((theta_2 - theta_1) / 2) ** 2 + np.cos(theta_1) * np.cos(theta_2) * np.sin((phi_2 - phi_1) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


@kernel(rand(200), rand(200), 10)
def azimuthal_integration(data, radius, npt):
    largest = radius.max()
    result = np.zeros(npt, dtype=np.float64)
    for i in range(npt):
        ring = np.logical_and(largest * i / npt <= radius, radius < largest * (i + 1) / npt)
        result[i] = data[ring].mean()
    return result, np.histogram(radius, npt, weights=data)[0] / np.histogram(radius, npt)[0]


def pressure_poisson(sweeps, p, dx, dy, b):
    for _ in range(sweeps):
        pn = p.copy()
        across = (pn[1:-1, 2:] + pn[1:-1, 0:-2]) * dy**2 + (pn[2:, 1:-1] + pn[0:-2, 1:-1]) * dx**2
        p[1:-1, 1:-1] = (across - dx**2 * dy**2 * b[1:-1, 1:-1]) / (2 * (dx**2 + dy**2))
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = 0


@kernel(3, rand(10, 11), rand(10, 11), 0.001, 0.2, 0.2)
def channel_flow(sweeps, u, p, dt, dx, dy):
    change, steps = 1, 0
    while change > 0.001 and steps < 9:
        un, b = u.copy(), np.zeros_like(u)
        b[1:-1, 1:-1] = (u[1:-1, 2:] - u[1:-1, 0:-2]) / (2 * dx) - ((u[2:, 1:-1] - u[0:-2, 1:-1]) / (2 * dy)) ** 2
        pressure_poisson(sweeps, p, dx, dy, b)
        u[1:-1, -1] = un[1:-1, -1] - un[1:-1, -1] * dt / dx * (un[1:-1, -1] - un[1:-1, -2]) + dt
        u[1:-1, 1:-1] = un[1:-1, 1:-1] - dt / (2 * dx) * (p[1:-1, 2:] - p[1:-1, 0:-2]) + dt
        change = (np.sum(u) - np.sum(un)) / np.sum(u)
        steps += 1
    return steps


@kernel((rand(9, 9) * 99).astype(np.int64), (rand(9, 9) * 99).astype(np.int64), np.int64(4), np.int64(3))
def clipped_sum(first, second, a, b):
    return np.clip(first, 2, 10) * a + second * b + 9


@kernel(3, 5, 2, rand(3, 5, 5) + 1j * rand(3, 5, 5), 2 * rand(6) + 1j * rand(6), rand(5, 3) + 0j)
def contour_integral(NM, NR, slabs, hamiltonian, points, Y):
    P0, P1 = np.zeros((NR, NM), dtype=np.complex128), np.zeros((NR, NM), dtype=np.complex128)
    for z in points:
        T = np.zeros((NR, NR), dtype=np.complex128)
        for n in range(slabs + 1):
            T += np.power(z, slabs / 2 - n) * hamiltonian[n]
        X = np.linalg.inv(T) if NR == NM else np.linalg.solve(T, Y)
        if abs(z) < 1.0:
            X = -X
        P0 += X
        P1 += z * X
    return P0, P1


@kernel((rand(30) * 255).astype(np.uint8))
def crc16(data, poly=0x8408):
    crc = 0xFFFF
    for b in data:
        byte = 0xFF & b
        for _ in range(8):
            crc = (crc >> 1) ^ poly if (crc & 0x0001) ^ (byte & 0x0001) else crc >> 1
            byte >>= 1
    crc = ~crc & 0xFFFF
    return ((crc << 8) | ((crc >> 8) & 0xFF)) & 0xFFFF


@kernel(rand(10, 10))
def trace_of_tanh(a):
    trace = 0.0
    for i in range(a.shape[0]):
        trace += np.tanh(a[i, i])
    return a + trace


@kernel(rand(13, 14, 3), rand(9, 10, 3), rand(9, 10, 3))
def horizontal_diffusion(field, out, coeff):
    I, J, _ = out.shape
    around = field[2 : I + 4, 1 : J + 3] + field[0 : I + 2, 1 : J + 3] + field[1 : I + 3, 2 : J + 4]
    lap = 4.0 * field[1 : I + 3, 1 : J + 3, :] - (around + field[1 : I + 3, 0 : J + 2, :])
    res = lap[1:, 1 : J + 1, :] - lap[:-1, 1 : J + 1, :]
    flux = np.where(res * (field[2 : I + 3, 2 : J + 2, :] - field[1 : I + 2, 2 : J + 2, :]) > 0, 0, res)
    out[:, :, :] = field[2 : I + 2, 2 : J + 2, :] - coeff[:, :, :] * (flux[1:, :, :] - flux[:-1, :, :])


def conv2d(images, weights):
    K, N = weights.shape[0], images.shape[0]
    H, W = images.shape[1] - K + 1, images.shape[2] - K + 1
    output = np.empty((N, H, W, weights.shape[3]), dtype=np.float32)
    for i in range(H):
        for j in range(W):
            window = images[:, i : i + K, j : j + K, :, np.newaxis]
            output[:, i, j, :] = np.sum(window * weights[np.newaxis, :, :, :], axis=(1, 2, 3))
    return output


def maxpool2d(x):
    output = np.empty([x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]], dtype=x.dtype)
    for i in range(x.shape[1] // 2):
        for j in range(x.shape[2] // 2):
            output[:, i, j, :] = np.max(x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2, :], axis=(1, 2))
    return output


def softmax(x):
    weights = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


@kernel(*(rand(*shape, dtype=np.float32) for shape in [(2, 10, 10, 1), (3, 3, 1, 2), (2,), (32, 10), (10,)]), 32)
def lenet(images, filters, bias, w, b, features):
    x = maxpool2d(np.maximum(conv2d(images, filters) + bias, 0))
    return softmax(np.reshape(x, (images.shape[0], features)) @ w / 32 + b)


@kernel(rand(3, 6, 6, 4, dtype=np.float32), rand(1, 1, 4, 2, dtype=np.float32), rand(3, 3, 2, 4, dtype=np.float32))
def residual_block(images, first, second):
    padded = np.zeros((images.shape[0], images.shape[1] + 2, images.shape[2] + 2, first.shape[3]))
    padded[:, 1:-1, 1:-1, :] = conv2d(images, first)
    x = (padded - np.mean(padded, axis=0, keepdims=True)) / np.sqrt(np.std(padded, axis=0, keepdims=True) + 1e-5)
    return np.maximum(conv2d(np.maximum(x, 0), second) + images, 0)


@kernel(-1.75, 0.25, -1.0, 1.0, 12, 10, 15)
def mandelbrot_by_masks(xmin, xmax, ymin, ymax, xn, yn, most, horizon=2.0):
    X, Y = np.linspace(xmin, xmax, xn, dtype=np.float64), np.linspace(ymin, ymax, yn, dtype=np.float64)
    C = X + Y[:, None] * 1j
    N, Z = np.zeros(C.shape, dtype=np.int64), np.zeros(C.shape, dtype=np.complex128)
    for n in range(most):
        I = np.less(abs(Z), horizon)
        N[I] = n
        Z[I] = Z[I] ** 2 + C[I]
    N[most - 1 == N] = 0
    return Z, N


@kernel(-2.0, 0.5, -1.25, 1.25, 12, 10, 15)
def mandelbrot_by_compaction(xmin, xmax, ymin, ymax, xn, yn, most, horizon=2.0):
    Xi, Yi = np.mgrid[0:xn, 0:yn]
    X, Y = np.linspace(xmin, xmax, xn, dtype=np.float64)[Xi], np.linspace(ymin, ymax, yn, dtype=np.float64)[Yi]
    C = X + Y * 1j
    N_, Z_ = np.zeros(C.shape, dtype=np.int64), np.zeros(C.shape, dtype=np.complex128)
    Xi.shape = Yi.shape = C.shape = xn * yn
    Z = np.zeros(C.shape, np.complex128)
    for i in range(most):
        if not len(Z):
            break
        np.multiply(Z, Z, Z)
        np.add(Z, C, Z)
        I = abs(Z) > horizon
        N_[Xi[I], Yi[I]] = i + 1
        Z_[Xi[I], Yi[I]] = Z[I]
        np.logical_not(I, I)
        Z = Z[I]
        Xi, Yi = Xi[I], Yi[I]
        C = C[I]
    return Z_.T, N_.T


def acceleration(pos, mass, softening):
    x, y, z = pos[:, 0:1], pos[:, 1:2], pos[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    inv_r3 = dx**2 + dy**2 + dz**2 + softening**2
    inv_r3[inv_r3 > 0] = inv_r3[inv_r3 > 0] ** (-1.5)
    return np.hstack(((dx * inv_r3) @ mass, (dy * inv_r3) @ mass, (dz * inv_r3) @ mass))


def energies(pos, vel, mass):
    inv_r = np.sqrt(((pos[:, None] - pos[None]) ** 2).sum(-1))
    inv_r[inv_r > 0] = 1.0 / inv_r[inv_r > 0]
    return 0.5 * np.sum(np.sum(mass * vel**2)), np.sum(np.sum(np.triu(-(mass * mass.T) * inv_r, 1)))


@kernel(rand(10, 1), rand(10, 3), rand(10, 3), 4, 0.01, 0.1)
def nbody(mass, pos, vel, steps, dt, softening):
    vel -= np.mean(mass * vel, axis=0) / np.mean(mass)
    acc = acceleration(pos, mass, softening)
    KE, PE = np.ndarray(steps + 1, dtype=np.float64), np.ndarray(steps + 1, dtype=np.float64)
    KE[0], PE[0] = energies(pos, vel, mass)
    for i in range(steps):
        vel += acc * dt / 2.0
        pos += vel * dt
        acc = acceleration(pos, mass, softening)
        vel += acc * dt / 2.0
        KE[i + 1], PE[i + 1] = energies(pos, vel, mass)
    return KE, PE


@kernel(
    np.array([[1, 2], [0, 2], [1, 0]], np.int32),
    rand(3, 2, 2, 3, 3) + 1j,
    rand(2, 3, 3, 3, 3) + 1j,
    rand(2, 3, 2, 2) - 1j,
    np.zeros((2, 3, 3, 3, 3), complex),
)
def self_energies(neighbours, dH, G, D, sigma):
    for k in range(G.shape[0]):
        for E in range(G.shape[1]):
            for w in range(D.shape[0]):
                for a in range(neighbours.shape[0]):
                    for b in range(neighbours.shape[1]):
                        for i in range(D.shape[-1]):
                            if E - w >= 0:
                                hop = G[k, E - w, neighbours[a, b]] @ dH[a, b, i]
                                sigma[k, E, a] += hop @ (dH[a, b, 1 - i] * D[w, a, b, i])


@kernel(np.array([0, 2, 2, 5, 9, 12], np.uint32), (rand(12) * 10).astype(np.uint32), rand(12), rand(10))
def sparse_product(rows, columns, values, x):
    y = np.empty(rows.size - 1, values.dtype)
    for i in range(rows.size - 1):
        y[i] = values[rows[i] : rows[i + 1]] @ x[columns[rows[i] : rows[i + 1]]]
    return y


@kernel(27, 3, 3, rand(27) + 1j * rand(27), np.zeros(27, complex))
def stockham_fft(N, R, K, x, y):
    i_coord, j_coord = np.mgrid[0:R, 0:R]
    dft = np.exp(-2.0j * np.pi * i_coord * j_coord / R)
    y[:] = x[:]
    ii_coord, jj_coord = np.mgrid[0:R, 0 : R**K]
    for i in range(K):
        swapped = np.transpose(np.reshape(y, (R**i, R, R ** (K - i - 1))), axes=(1, 0, 2))
        D = np.empty((R, R**i, R ** (K - i - 1)), dtype=np.complex128)
        turns = np.exp(-2.0j * np.pi * ii_coord[:, : R**i] * jj_coord[:, : R**i] / R ** (i + 1))
        D[:] = np.repeat(np.reshape(turns, (R, R**i, 1)), R ** (K - i - 1), axis=2)
        twiddled = np.reshape(swapped, (N,)) * np.reshape(D, (N,))
        y[:] = np.reshape(dft @ np.reshape(twiddled, (R, R ** (K - 1))), (N,))


@kernel(rand(9, 10, 4), rand(9, 10, 4), rand(10, 10, 4), 0.15)
def vertical_advection(tendency, stage, wind, rate):
    I, J, K = tendency.shape
    c, d = np.ndarray((I, J, K), dtype=stage.dtype), np.ndarray((I, J, K), dtype=stage.dtype)
    for k in range(1):
        flux = 0.25 * (wind[1:, :, k + 1] + wind[:-1, :, k + 1])
        c[:, :, k] = flux / (rate - flux)
        d[:, :, k] = rate * stage[:, :, k] + tendency[:, :, k]
    for k in range(1, K):
        flux = -0.25 * (wind[1:, :, k] + wind[:-1, :, k])
        divided = 1.0 / (rate - flux - c[:, :, k - 1] * flux)
        c[:, :, k] = flux * divided
        d[:, :, k] = (stage[:, :, k] - d[:, :, k - 1] * flux) * divided
    column = np.ndarray((I, J), dtype=stage.dtype)
    column[:] = d[:, :, K - 1]
    for k in range(K - 2, -1, -1):
        following = d[:, :, k] - c[:, :, k] * column[:, :]
        column[:] = following
        tendency[:, :, k] = rate * (following - stage[:, :, k])


@kernel(rand(10, 12) > 0.6, 4)
def game_of_life(board, steps):
    for _ in range(steps):
        count = sum(np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if i != 0 or j != 0)
        board = (count == 3) | (board & (count == 2))
    return board


@kernel(1 + rand(9, 10, 9) / 10, rand(9, 10) > 0.9, 3)
def lattice_boltzmann(F, wall, steps):
    cxs, cys = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1]), np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
    weights = np.array([4 / 9, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36])
    for _ in range(steps):
        for i, cx, cy in zip(np.arange(9), cxs, cys):  # noqa: B905
            F[:, :, i] = np.roll(np.roll(F[:, :, i], cx, axis=1), cy, axis=0)
        bounced = F[wall, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        rho = np.sum(F, 2)
        ux, uy = np.sum(F * cxs, 2) / rho, np.sum(F * cys, 2) / rho
        equilibrium = np.zeros(F.shape)
        for i, w in enumerate(weights):
            equilibrium[:, :, i] = rho * w * (1 + 3 * (cxs[i] * ux + cys[i] * uy) - 3 * (ux**2 + uy**2) / 2)
        F += -(1.0 / 0.6) * (F - equilibrium)
        F[wall, :] = bounced
    return rho


@kernel(rand(40, 2), 3)
def k_means(points, k):
    centres = points[:k].copy()
    for _ in range(20):
        labels = np.argmin(np.linalg.norm(points[:, None] - centres, axis=2), axis=1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, np.bincount(labels, minlength=k)


@kernel(rand(20, 4), (rand(20) * 3).astype(int), rand(4, 9) - 0.5, rand(9, 3) - 0.5, 5)
def train_classifier(X, y, W1, W2, epochs):
    losses = []
    for _ in range(epochs):
        hidden = np.maximum(0, X.dot(W1))
        scores = softmax(hidden.dot(W2))
        losses.append(-np.log(scores[range(len(y)), y]).mean())
        scores[np.arange(len(y)), y] -= 1
        back = scores.dot(W2.T)
        back[hidden <= 0] = 0
        W2 -= 0.01 * hidden.T.dot(scores)
        W1 -= 0.01 * np.dot(X.T, back)
    return np.array(losses)


@kernel(60)
def sieve(n):
    prime = np.ones(n + 1, dtype=bool)
    prime[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if prime[i]:
            prime[i * i :: i] = False
    return np.nonzero(prime)[0]


@kernel(rand(9, 9), rand(9))
def gaussian_elimination(A, b):
    n = len(b)
    M = np.hstack([A.astype(float), b.reshape(-1, 1)])
    for k in range(n):
        pivot = k + np.argmax(np.abs(M[k:, k]))
        M[[k, pivot]] = M[[pivot, k]]
        M[k] /= M[k, k]
        others = np.arange(n) != k
        M[others] -= np.outer(M[others, k], M[k])
    return M[:, -1]


@kernel(rand(16), 5, 0.01)
def split_step(u, steps, dt):
    k = 2 * np.pi * np.fft.fftfreq(u.size, d=1 / u.size)
    psi = u.astype(complex)
    for _ in range(steps):
        psi = np.fft.ifft(np.exp(-0.5j * dt * k**2) * np.fft.fft(psi * np.exp(1j * dt * np.abs(psi) ** 2)))
    return psi / np.sqrt(np.trapezoid(np.abs(psi) ** 2))


@kernel(rand(3, 3), rand(3, 4), (rand(12) * 4).astype(int))
def viterbi(transition, emission, observed):
    score = np.log(emission[:, observed[0]])
    back = np.zeros((len(observed), len(score)), dtype=int)
    for t, symbol in enumerate(observed[1:], 1):
        options = score[:, None] + np.log(transition)
        back[t], score = options.argmax(0), options.max(0) + np.log(emission[:, symbol])
    path = [int(score.argmax())]
    for t in range(len(observed) - 1, 0, -1):
        path.append(int(back[t, path[-1]]))
    return path[::-1]
