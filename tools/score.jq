# The default topology's scoring, to time `logtriage classify` against: jq -c -f tools/score.jq FILE
(.severity | ascii_upcase) as $severity
| (.event_type // "") as $event
| (({CRITICAL: 80, FATAL: 80, ERROR: 60, WARN: 40}[$severity] // 20)
   * ({enterprise: 2, premium: 1.5}[.customer_tier // "free"] // 1)
   + (if $event | startswith("payment.") then 30 elif $event | startswith("auth.") then 20 else 0 end)) as $score
| .severity = $severity
| .priority = (
    if $score >= 100 or $severity == "CRITICAL" or $severity == "FATAL" then "critical"
    elif $score >= 80 or $severity == "ERROR" then "high"
    elif $score >= 40 then "normal"
    else "low" end)
| .priority_score = $score
