//! WorkloadRebalancer: a request to place some workloads afresh, and how it went for each.

use super::binding::ObjectReference;
use crate::object::ObjectMeta;

wire_structs! {
    WorkloadRebalancer {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: WorkloadRebalancerSpec }
        optional { status: WorkloadRebalancerStatus }
    }

    WorkloadRebalancerSpec {
        required { workloads: Vec<ObjectReference> }
        optional { ttl_seconds_after_finished: Option<i32> }
    }

    WorkloadRebalancerStatus {
        optional { observed_workloads: Vec<ObservedWorkload>, observed_generation: i64, finish_time: Option<String> }
    }

    ObservedWorkload {
        required { workload: ObjectReference }
        optional {
            /// `Successful` or `Failed`.
            result: String,
            reason: String,
        }
    }
}
