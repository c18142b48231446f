-- What each account owes for each month's hours charged, at a rate
-- param rate = 0.01: the price of a billing-hour, which without TRESBillingWeights is a CPU-hour
-- param gpu_rate = 0: the price of a GPU-hour, on top of that
-- The first three sums are hours held. Refunds, and rates by partition or QOS, are in `sfair statement`.
WITH totals AS (
    SELECT cluster, month, account, sum(cpu_seconds) / 3600 AS cpu_hours, sum(gpu_seconds) / 3600 AS gpu_hours,
        sum(billing_seconds) / 3600 AS billing_hours, sum(charged_billing_seconds) / 3600 AS charged_billing_hours,
        sum(charged_gpu_seconds) / 3600 AS charged_gpu_hours
    FROM usage
    GROUP BY cluster, month, account
)
SELECT cluster, month, account, cpu_hours, gpu_hours, billing_hours,
    charged_billing_hours * params.rate + charged_gpu_hours * params.gpu_rate AS charge,
    charged_billing_hours, charged_gpu_hours
FROM totals CROSS JOIN params
ORDER BY cluster, month, account
